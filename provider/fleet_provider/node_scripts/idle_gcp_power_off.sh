# How an idle VM stops or deletes itself on GCP. Given: down, discard, metadata, note and is_in_use.

# VERSION METHOD SUFFIX: a call on this VM. The token goes on stdin, where no other login can read it.
ask_google() {
    token=$(metadata service-accounts/default/token | sed -n 's/.*"access_token": *"\([^"]*\)".*/\1/p')
    [ -n "$token" ] && zone=$(metadata zone) && name=$(metadata name) || return 1
    api=${CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE:-https://compute.googleapis.com/compute/v1/}
    printf 'Authorization: Bearer %s\n' "$token" |
        curl -fsS -m 60 -o /dev/null -H @- -X "$2" -d '' "${api%v1/}$1/$zone/instances/$name$3" || return 1
    # Google has only accepted it so far. If we outlive this wait, it failed.
    sleep 600
    return 1
}

# A power-off from within makes Google erase the local SSDs.
may_power_off() {
    [ "$down" = true ] || [ "$discard" = true ] && return 0
    disks=$(metadata 'disks/?recursive=true') || return 1
    case $disks in *LOCAL-SSD*) return 1 ;; esac
}

power_off() {
    case $down/$discard in
        true/*) ask_google v1 DELETE '' ;;
        */true) ask_google v1 POST '/stop?discardLocalSsd=true' ;;
        *) ask_google beta POST '/stop?discardLocalSsd=false' ;; # Only the beta API keeps local SSDs.
    esac
    if is_in_use; then return 1; fi
    may_power_off || { note "cannot stop without erasing the local SSDs; will try again"; return 1; }
    poweroff
}
