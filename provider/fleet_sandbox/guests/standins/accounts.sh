#!/bin/sh
# The tools for accounts, by the name that it is called by. They change only the guest's own /etc, and every
# process still runs as this machine's user: FLEET_SANDBOX_LOGIN says which login started it.
tool=${0##*/}
etc=${FLEET_SANDBOX_GUEST:?}/root/etc

refuse() { echo "$tool: $2" >&2; exit "$1"; }

find_entry() { awk -F: -v key="$2" '$1 == key || $3 == key { print; found = 1; exit } END { exit !found }' "$etc/$1"; }

set_field() {
    awk -F: -v OFS=: -v name="$name" -v n="$2" -v value="$3" '$1 == name { $n = value } 1' "$etc/$1" >"$etc/$1+" &&
        mv "$etc/$1+" "$etc/$1"
}

case $tool in
    getent)
        case $1 in passwd | group) ;; *) command -p getent "$@"; exit ;; esac
        file=$1 status=0
        shift
        [ $# -gt 0 ] || cat "$etc/$file"
        for key; do find_entry "$file" "$key" || status=2; done
        exit "$status"
        ;;
    setpriv)
        [ "$1 $3 $5" = "--reuid --regid --clear-groups" ] || refuse 1 "the sandbox does not model $*"
        shift 5
        exec "$@"
        ;;
    pkill)
        [ "$# $2" = "3 -U" ] || refuse 2 "the sandbox models only -SIGNAL -U IDS"
        status=1
        for id in $(echo "$3" | tr , ' '); do
            name=$(find_entry passwd "$id" | cut -d: -f1)
            for file in $(grep -lszxF "FLEET_SANDBOX_LOGIN=$name@$FLEET_SANDBOX_GUEST" /proc/[0-9]*/environ); do
                kill "$1" "$(echo "$file" | cut -d/ -f3)" 2>/dev/null && status=0
            done
        done
        exit "$status"
        ;;
esac

printf '%s\n' "$tool $*" >>"$FLEET_SANDBOX_GUEST/commands.log"
unset expiry shell make_home
while getopts lmMu:g:G:d:s:p:e:K: option; do
    case $option in
        u) id=$OPTARG ;;
        g) group=$OPTARG ;;
        s) shell=$OPTARG ;;
        e) expiry=$OPTARG ;;
        m) make_home=yes ;;
        \?) exit 2 ;;
    esac
done
shift $((OPTIND - 1))
name=${1:?$tool: give a name}

case $tool in
    groupadd)
        ! find_entry group "$name" >/dev/null || refuse 9 "group '$name' already exists"
        echo "$name:x:${group:?the sandbox needs -g}:" >>"$etc/group"
        ;;
    useradd)
        ! find_entry passwd "$name" >/dev/null || refuse 9 "user '$name' already exists"
        ! find_entry passwd "${id:?the sandbox needs -u}" >/dev/null || refuse 4 "UID $id is not unique"
        home=${etc%/etc}/home/$name
        [ -z "${make_home-}" ] || { mkdir -p "$home" && cp -n "$FLEET_SANDBOX_GUEST/home/.profile" "$home"; }
        echo "$name:*::::::${expiry-}:" >>"$etc/shadow"
        echo "$name:x:$id:${group:-$id}::$home:${shell:-/bin/sh}" >>"$etc/passwd"
        ;;
    usermod)
        find_entry passwd "$name" >/dev/null || refuse 6 "user '$name' does not exist"
        [ -z "${expiry+set}" ] || set_field shadow 8 "$expiry"
        [ -z "${shell+set}" ] || set_field passwd 7 "$shell"
        ;;
esac
