# Reports the state of our mounts. This is a part of the probe, and uses its helpers.

# The search for a tool or a library would hang in a folder that is on a hung mount.
avoid_mounts() {
    for entry in "$sysroot/$mounts_folder"/*/; do
        read_entry || continue
        without_mount "$PATH" && PATH=$kept
        without_mount "${LD_LIBRARY_PATH-}" && LD_LIBRARY_PATH=$kept
    done
}

without_mount() {
    kept='' rest=${1:+$1:}
    while [ -n "$rest" ]; do
        case ${rest%%:*}/ in "$sysroot$path"/*) ;; *) kept=${kept:+$kept:}${rest%%:*} ;; esac
        rest=${rest#*:}
    done
}

start_mounts() {
    for entry in "$sysroot/$mounts_folder"/*/; do
        entry=${entry%/}
        name=mount-${entry##*/}
        read_entry || continue
        show_mount &
        # Files may still wait for their upload when the mount has gone.
        if [ "$kind $mode" = "bucket rw" ]; then ask_uploads & fi
    done
}

show_mount() {
    say mount "$name $kind $path"
    if ! is_mounted; then
        say "$name.missing" "$(tail -n 1 "$entry/error")"
        return
    fi
    if has_turned_read_only; then say "$name.read-only"; fi
    if has_lost_device; then say "$name.detached"; fi
    seconds=$((limit < 20 ? (limit + 1) / 2 : 10))
    # A stat that not even SIGKILL ends keeps the lock. Later probes wait for that, and so can be killed.
    ask "$name" timeout -s KILL "$seconds" flock "$entry/path" stat -f -c 'blocks %S %b %f' "$target/"
}

ask_uploads() {
    set -- /bin/sh "$sysroot/$mounts_folder.sh" show_uploads "${entry##*/}"
    [ "$uid" = 0 ] || set -- sudo -n "$@"
    ask "$name-uploads" "$@"
}
