#!/bin/sh
# Runs the command with the rights that it has already. Like sudo, it drops the variables that the caller has added.
printf '%s\n' "sudo $*" >>"$FLEET_SANDBOX_GUEST/commands.log"
# An account that `useradd` made needs a rule.
if [ "$FLEET_SANDBOX_LOGIN" ]; then
    grep -qs "^${FLEET_SANDBOX_LOGIN%%@*} .*NOPASSWD: ALL" "$FLEET_SANDBOX_GUEST"/root/etc/sudoers.d/*
else
    [ ! -e "$FLEET_SANDBOX_GUEST/no-sudo" ]
fi || { echo "sudo: a password is required" >&2; exit 1; }
user=root keep=
while [ $# -gt 0 ]; do
    case $1 in
        -n | -H) shift ;;
        -E) keep=yes; shift ;;
        -u) user=${2:?sudo: -u needs a user}; shift 2 ;;
        --) shift; break ;;
        -*) echo "sudo: the sandbox does not model $1" >&2; exit 1 ;;
        *) break ;;
    esac
done
[ $# -gt 0 ] || { echo "usage: sudo [-n] [-H] [-E] [-u user] [--] command" >&2; exit 1; }
set -- SUDO_USER="$USER" USER="$user" LOGNAME="$user" "$@"
[ "$keep" ] || for name in $(awk 'BEGIN { for (name in ENVIRON) print name }'); do
    case " HOME PATH SHELL TERM LANG PULUMI_FLEET_HOST_DIR $FLEET_SANDBOX_KEPT " in *" $name "*) continue ;; esac
    case $name in FLEET_SANDBOX_*) ;; *) set -- -u "$name" "$@" ;; esac
done
exec env "$@"
