# Buckets, through rclone. A file that is written goes to `cache`, and is uploaded once it is closed.

# Replaces this process with rclone. Variables are its defaults, which the mount's options override.
run_rclone() {
    export RCLONE_CONFIG=/dev/null RCLONE_USE_SERVER_MODTIME=true RCLONE_CACHE_DIR="$cache" \
        RCLONE_S3_PROVIDER=AWS RCLONE_S3_ENV_AUTH=true RCLONE_S3_NO_CHECK_BUCKET=true \
        RCLONE_GCS_ENV_AUTH=true RCLONE_GCS_BUCKET_POLICY_ONLY=true RCLONE_GCS_NO_CHECK_BUCKET=true \
        RCLONE_ALLOW_OTHER=true RCLONE_DIR_CACHE_TIME=1m \
        RCLONE_VFS_CACHE_MODE=writes RCLONE_VFS_WRITE_BACK=1s RCLONE_VFS_CACHE_MAX_AGE=1m
    # A private subnet may reach S3 only in its own region. rclone follows a bucket that is elsewhere.
    region=$(sed -n 's/^ *"region": "\([a-z-]*-[0-9]\)".*/\1/p' "$sysroot/run/cloud-init/instance-data.json" 2>/dev/null | sed 1q)
    [ -z "$region" ] || export RCLONE_S3_REGION="$region"
    exec "$@" 7>&- 8>&- 9>&-
}

# rclone mounts a bucket that it cannot read. Listing an empty prefix is quick, however large the bucket.
check_bucket() {
    eval "set -- $client_options"
    said=$(run_rclone timeout 60 rclone lsf --retries=1 --low-level-retries=2 "$@" "$source/.pulumi-fleet/" 2>&1 >/dev/null)
    case $? in
    0) ;;
    3) refuse "the bucket does not exist" ;;
    124) refuse "the bucket's service did not answer in 60 s" ;;
    *) refuse "the node could not list the bucket: $(printf '%s\n' "$said" | tail -n 3 | tr '\n\t' '  ')" ;;
    esac
}

serve_bucket() {
    eval "set -- $client_options $mount_options"
    [ "$mode" = rw ] || set -- --read-only "$@"
    mkdir -p "$cache" && chmod 700 "$cache" || exit
    run_rclone rclone mount --umask=0 "$@" "$source" "$target" >"$cache/log" 2>&1
}

list_unsent() { grep -rls '"Dirty": true' "$cache/vfsMeta"; }

count_unsent() { list_unsent | wc -l; }

# For the probe. rclone tries a failed upload again within five minutes.
show_uploads() {
    load "$1"
    echo "unsent $(count_unsent)"
    [ -n "$(find "$cache/log" -mmin -6 2>/dev/null)" ] || return 0
    last=$(tail -n 100 "$cache/log" | sed -n 's/^.*ERROR *: \(.*\): vfs cache: failed to upload/\1:/p' | tail -n 1)
    if [ -n "$last" ] && list_unsent | grep -qF "/${last%%: try *}"; then printf 'failed %s\n' "$last"; fi
}

# KEY SECONDS waits for the uploads, for as long as there is a client to make them.
drain() {
    load "$1"
    end=$(($(date +%s) + $2))
    until [ "$(count_unsent)" = 0 ]; do
        is_mounted && answers && [ "$(date +%s)" -lt "$end" ] || return 1
        sleep 1
    done
}
