# What the login does about accounts.

run_accounts() {
    sysroot=${PULUMI_FLEET_SYSROOT-}
    [ -n "$wanted" ] || has_accounts || { say said finished && return; }
    run_as_root "$sysroot"
}

# With no open account of the fleet's, there is nothing to take away, and so no need for sudo.
has_accounts() {
    set -- "$sysroot/etc/pulumi-fleet/users"
    [ -n "$(ls "$1/open" 2>/dev/null)" ] && grep -qsx "$holder" "$1/fleet"
}
