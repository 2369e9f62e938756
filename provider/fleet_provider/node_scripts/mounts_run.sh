# Runs `script` as root. It goes on stdin, which keeps it out of sudo's log.

run_mounts() {
    sysroot=${PULUMI_FLEET_SYSROOT-}
    [ -n "$wanted" ] || [ -d "$sysroot/$mounts_folder" ] || { say said finished && return; }
    login=$(id -un)
    set -- sh -s -- "$sysroot" "$login"
    if [ "$login" != root ]; then
        sudo -n true 2>/dev/null || { say no-sudo && return; }
        set -- sudo -n "$@"
    fi
    # The whole answer is read first, so that a lost connection cuts no step short.
    said=$(printf '%s\n' "$script" | "$@" 2>&1)
    printf '%s\n' "$said" | say_lines said
}
