#!/bin/sh
# Runs the command with the rights that it has already.
printf '%s\n' "sudo $*" >>"$FLEET_SANDBOX_GUEST/commands.log"
user=root
while [ $# -gt 0 ]; do
    case $1 in
        -n | -H | -E) shift ;;
        -u) user=${2:?sudo: -u needs a user}; shift 2 ;;
        --) shift; break ;;
        -*) echo "sudo: the sandbox does not model $1" >&2; exit 1 ;;
        *) break ;;
    esac
done
[ $# -gt 0 ] || { echo "usage: sudo [-n] [-H] [-E] [-u user] [--] command" >&2; exit 1; }
exec env SUDO_USER="$USER" USER="$user" LOGNAME="$user" "$@"
