#!/bin/sh
read -r name interface <"$FLEET_SANDBOX_GUEST/identity"
case $* in
    '' | -f | --fqdn) echo "$name" ;;
    -s | --short) echo "${name%%.*}" ;;
    -i | -I) echo "${interface%/*}" ;;
    *) echo "hostname: the sandbox does not model $*" >&2; exit 1 ;;
esac
