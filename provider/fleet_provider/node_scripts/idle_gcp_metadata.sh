# Asks GCP's metadata server about this VM. Google's usual variable can name another server.

metadata() {
    curl -fsS -m 10 --retry 3 --noproxy '*' -H 'Metadata-Flavor: Google' \
        "http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/instance/$1"
}
