# What the login does about accounts.

# Runs `script` as root. It goes on stdin, which keeps it out of sudo's log.
run_accounts() {
    sysroot=${PULUMI_FLEET_SYSROOT-}
    [ -n "$wanted" ] || has_accounts || { say said finished && return; }
    set -- sh -s -- "$sysroot"
    if [ "$(id -un)" != root ]; then
        sudo -n true 2>/dev/null || { say no-sudo && return; }
        set -- sudo -n "$@"
    fi
    # The whole answer is read first, so that a lost connection cuts no step short.
    said=$(printf '%s\n' "$script" | "$@" 2>&1)
    printf '%s\n' "$said" | say_lines said
}

# With no open account of the fleet's, there is nothing to take away, and so no need for sudo.
has_accounts() {
    set -- "$sysroot/etc/pulumi-fleet/users"
    [ -n "$(ls "$1/open" 2>/dev/null)" ] && grep -qsx "$holder" "$1/fleet"
}
