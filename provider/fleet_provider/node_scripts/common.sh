# Helpers for every script. Data arrives in variables, and is passed only to the shell's built-in commands.

newline='
'

say() { printf '%s %s %s\n' "$mark" "$1" "${2-}"; }

say_lines() {
    while IFS= read -r line || [ -n "$line" ]; do say "$1" "$line"; done
}

fail() {
    say fail "$1"
    finish
}

finish() {
    say end
    exit 0
}

begin() {
    unset CDPATH IFS
    # Never write through a file or link that is there already.
    set -C
    login_umask=$(umask)
    umask 077
    echo
    say begin
    locate
}

# Sets `shared`, which every login may change, and `private`, which is this login's alone.
locate() {
    stem=
    if [ -n "${PULUMI_FLEET_HOST_DIR-}" ]; then
        base=$PULUMI_FLEET_HOST_DIR
    elif [ -d /var/lib/pulumi-fleet ]; then
        base=/var/lib/pulumi-fleet
    else
        base=/var/tmp
        stem=pulumi-fleet-
    fi
    # The base is the administrator's choice, and may be a link. Nothing below it may be.
    if [ -d "$base" ]; then
        cd -P -- "$base" || fail "this login cannot enter $base"
        base=$PWD
    fi
    uid=$(id -u)
    shared=$base/${stem}shared
    private=$base/${stem}user-$uid
}

# Enters a folder unless its path has a link. Once we are inside, nobody can swap it for one.
enter() { cd -P -- "$1" 2>/dev/null && [ "$PWD" = "$1" ]; }

is_plain_file() { [ -f "$1" ] && [ ! -h "$1" ]; }

make_base() { [ -d "$base" ] || { mkdir -p -- "$base" && locate; } || fail "cannot make $base"; }

enter_private() {
    enter "$private" || return 1
    set -f
    # shellcheck disable=SC2046 # This splits the listing into words, with globbing off.
    set -- $(ls -ldn .)
    set +f
    [ "$3" = "$uid" ]
}

make_private() {
    make_base
    mkdir -- "$private" 2>/dev/null
    { enter_private && chmod 700 .; } ||
        fail "$private cannot be made, or is not this login's own folder. Remove it, or make $base writable"
}
