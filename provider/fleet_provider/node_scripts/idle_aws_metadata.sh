# Asks AWS's metadata server about this instance. AWS's usual variable can name another server.

metadata() {
    imds=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}
    pass=$(fetch "${imds%/}/latest/api/token" 'X-aws-ec2-metadata-token-ttl-seconds: 60' -X PUT) || return
    fetch "${imds%/}/latest/meta-data/$1" "X-aws-ec2-metadata-token: $pass"
}

fetch() {
    url=$1
    shift
    curl -fsS -m 10 --retry 3 --noproxy '*' -H "$@" "$url"
}
