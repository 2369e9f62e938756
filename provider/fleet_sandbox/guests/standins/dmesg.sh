#!/bin/sh
[ $# = 0 ] || { echo "dmesg: the sandbox models no option" >&2; exit 1; }
read -r faults <"$FLEET_SANDBOX_GUEST/health-faults"
case $faults in *kernel-log-denied*)
    echo "dmesg: read kernel buffer failed: Operation not permitted" >&2
    exit 1
    ;;
esac
while IFS= read -r line; do printf '%s\n' "$line"; done <"$FLEET_SANDBOX_GUEST/kernel-log"
