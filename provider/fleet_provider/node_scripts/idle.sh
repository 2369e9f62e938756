# Runs the installer of a cloud node's idle watcher, as root.

install_idle_rule() {
    [ -n "$wanted" ] || [ -d "$1" ] || return 0
    set -- sh -c "$installer" sh "$1"
    [ "$uid" = 0 ] || set -- sudo -n "$@"
    said=$("$@" 2>&1) || fail "the idle watcher could not be installed: $(printf %s "$said" | tr '\n' ' ')"
}
