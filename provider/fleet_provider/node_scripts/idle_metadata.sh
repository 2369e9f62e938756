# What the cloud tells a node about itself. Each cloud's usual variable names another server.

metadata() {
    if [ "$cloud" = gcp ]; then
        set -- "http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/instance/$1" \
            'Metadata-Flavor: Google'
    else
        imds=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}
        pass=$(fetch "${imds%/}/latest/api/token" 'X-aws-ec2-metadata-token-ttl-seconds: 60' -X PUT) || return
        set -- "${imds%/}/latest/meta-data/$1" "X-aws-ec2-metadata-token: $pass"
    fi
    fetch "$@"
}

fetch() {
    url=$1
    shift
    curl -fsS -m 10 --retry 3 --noproxy '*' -H "$@" "$url"
}
