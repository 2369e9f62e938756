# Checks and sets the accounts of `users`, as root. `each_user F` calls F with each name, id, sudo flag and keys.
#   $marks/open/NAME      the id of an account that we made; a leaver's is in $marks/locked
#   $marks/crontabs/NAME  a leaver's crontab
#   $marks/fleet          the id of the fleet that last set the accounts
# Only root can write these. Root does nothing inside a home: `keys_program` runs as the user.

marks=$sysroot/etc/pulumi-fleet/users
sudoers=$sysroot/etc/sudoers.d/pulumi-fleet-
failed=
umask 022
cd / || exit

problem() { printf 'problem %s\n' "$1"; failed=yes; return 1; }

try() {
    what=$1
    shift
    said=$("$@" 2>&1 9>&-) || problem "cannot $what: $(printf '%s\n' "${said:-no answer}" | tail -n 1)"
}

local_field() { awk -F: -v name="$name" -v n="$1" '$1 == name { print $n }' "$sysroot/etc/passwd" 2>/dev/null; }

# A mark says nothing of an account that someone has made anew, or of one in LDAP.
is_ours() {
    own=$(cat "$marks/open/$name" "$marks/locked/$name" 2>/dev/null)
    [ -n "$own" ] && [ "$own" = "$(local_field 3)" ]
}

as_user() { timeout -s KILL 20 setpriv --reuid "$uid" --regid "$uid" --clear-groups "$@"; }

# These groups own the GPUs' device files.
gpu_groups() { getent group video render | cut -d: -f1 | paste -sd, -; }

look_up() { found=$(getent "$1" "$2" | cut -d: -f"$3") && [ -n "$found" ]; }

check_user() {
    name=$1 uid=$2 home=$sysroot/home/$1
    if [ "$name" = "${SUDO_USER-}" ]; then
        problem "$name is the fleet's own login. Give that user another name"
    elif [ -n "$3" ] && ! grep -qs '^[#@]includedir.*/sudoers.d' "$sysroot/etc/sudoers"; then
        problem "$name cannot get sudo. Install it, with /etc/sudoers.d included"
    elif is_ours; then
        [ "$own" = "$uid" ] || problem "$name has the id $own. Set \`uid\` to that, or first run: userdel $name && chown -R $uid:$uid $home"
    elif look_up passwd "$name" 3; then
        problem "there is an account $name that we did not make. Give that user another name"
    elif look_up passwd "$uid" 1 || { look_up group "$uid" 1 && [ "$found" != "$name" ]; }; then
        problem "the id $uid belongs to $found. Give $name another \`uid\`"
    elif look_up group "$name" 3 && [ "$found" != "$uid" ]; then
        problem "there is a group $name that we did not make. Give that user another name"
    elif [ -e "$home" ] && ! as_user test -O "$home"; then
        problem "$home does not belong to the id $uid. Set the \`uid\` of $name to its owner's, or move it away"
    fi
}

has_tools() {
    for tool in useradd setpriv pkill flock; do
        command -v "$tool" >/dev/null || problem "\`users\` needs the program $tool. Install it"
    done
    [ -z "$failed" ]
}

check() { has_tools && each_user check_user; }

set_keys() { try "set the keys of $name" as_user sh -c "$keys_program" sh "$(local_field 6)" "$@"; }

make_account() {
    rm -f "$marks/locked/$name"
    echo "$uid" >"$marks/open/$name" || return
    look_up group "$name" 3 || groupadd -g "$uid" "$name" || return
    # Within UID_MAX, it gets the subordinate ids that Podman needs. sshd takes the password "!" for a lock.
    set -- -l -u "$uid" -g "$uid" -G "$(gpu_groups)" -d "$home" -s /bin/bash -p '*' -e '' \
        -K UID_MAX=2147483647 -K PASS_MAX_DAYS=-1 -K UMASK=077 "$name"
    # Where homes are shared, another node may make this one at the same moment.
    useradd -m "$@" || is_ours || useradd -M "$@"
}

grant() {
    check_user "$@" || return
    is_ours || try "make the account $name" make_account || return
    [ ! -e "$marks/locked/$name" ] || try "mark $name" mv "$marks/locked/$name" "$marks/open/" || return
    # A user who comes back must not be let in by the keys that they left with.
    set_keys add "$4" || return
    if [ "$(local_field 7)" = /bin/false ]; then
        try "unlock $name" usermod -e '' -s /bin/bash -G "$(gpu_groups)" "$name" || return
    fi
    if [ -s "$marks/crontabs/$name" ]; then crontab -u "$name" - <"$marks/crontabs/$name" && rm "$marks/crontabs/$name"; fi
    [ -z "$3" ] || grep -qs "^$name " "$sudoers$uid" || try "give $name sudo" give_sudo
}

# sudo passes over a file that has a dot in its name, so it never reads half of one.
give_sudo() {
    echo "$name ALL=(ALL:ALL) NOPASSWD: ALL" >"$sudoers.new" && chmod 440 "$sudoers.new" && mv -f "$sudoers.new" "$sudoers$uid"
}

is_in_scope() { [ "$only" = '*' ] || case " $only " in *" $name "*) ;; *) false ;; esac; }

narrow() {
    name=$1
    is_in_scope && [ -e "$marks/open/$name" ] && is_ours || return 0
    uid=$own
    if [ -z "$3" ] && [ -e "$sudoers$uid" ]; then
        # With sudo, they may have joined a group that gives it too.
        try "take $name out of their groups" usermod -G "$(gpu_groups)" "$name"
        try "take sudo from $name" rm "$sudoers$uid"
    fi
    # An apply sets the keys in its next step.
    [ "$action" = apply ] || set_keys keep "$4"
}

end_processes() {
    for signal in TERM 0 0 0 0 0 0 0 0 0 KILL KILL KILL; do
        pkill "-$signal" -U "${ids#,}" || return 0
        sleep 0.3
    done
}

stop_schedules() {
    if table=$(crontab -u "$name" -l) && [ -n "$table" ]; then
        printf '%s\n' "$table" >"$marks/crontabs/$name" && crontab -u "$name" -r
    fi
    atq | awk -v name="$name" '$NF == name { print $1 }' | xargs -r atrm
} 2>/dev/null

note_wanted() { wanted="$wanted$1 "; }

# Nothing in a home is changed: other hosts may share it, and no key in it opens an account that has expired.
lock_leavers() {
    wanted=' ' leavers='' ids=''
    each_user note_wanted
    for mark in "$marks"/open/*; do
        name=${mark##*/}
        case $wanted in *" $name "*) continue ;; esac
        { [ -e "$mark" ] && is_in_scope; } || continue
        rm -f "$sudoers$(cat "$mark")"
        if ! is_ours; then
            [ -z "$(local_field 3)" ] || problem "$name is no longer the account that we made. Lock it by hand"
            rm -f "$mark"
            continue
        fi
        try "lock $name" usermod -e 1 -s /bin/false -p '*' -G '' "$name" && leavers="$leavers $name"
        ids=$ids,$own
        timeout 10 loginctl disable-linger "$name" 2>/dev/null
    done
    [ -n "$ids" ] || return 0
    end_processes
    for name in $leavers; do
        stop_schedules
        timeout 10 loginctl kill-user --signal=KILL "$name" 2>/dev/null
        # When only this host leaves the fleet, their jobs on the others go on.
        [ "$action" = release ] || timeout 10 scancel --user="$name" 2>/dev/null
    done
    end_processes
    for name in $leavers; do mv "$marks/open/$name" "$marks/locked/"; done
}

prepare() {
    { mkdir -p "$marks/open" "$marks/locked" && (umask 077 && mkdir -p "$marks/crontabs" && : >>"$marks/lock") &&
        exec 9>>"$marks/lock" && flock -w 60 9; } || problem "cannot lock $marks"
}

# Takes access away and gives none. Accounts that another fleet has set since are not ours to change.
revoke() {
    grep -qsx "$fleet" "$marks/fleet" && prepare || return 0
    lock_leavers
    each_user narrow
}

release() { revoke && rm -f "$sysroot/etc/pulumi-fleet/revoked"; }

apply() {
    has_tools && prepare || return
    [ "$(cat "$marks/fleet" 2>/dev/null)" = "$fleet" ] || echo "$fleet" >"$marks/fleet"
    lock_leavers
    each_user narrow
    each_user grant
}
