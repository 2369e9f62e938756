#!/bin/sh
kernel= quiet=
for argument; do
    case $argument in
        -k | --dmesg) kernel=1 ;;
        -q | --quiet) quiet=1 ;;
        -b | --boot | --no-pager) ;;
        *) kernel= && break ;;
    esac
done
[ "$kernel" ] || { echo "journalctl: the sandbox models only: journalctl -k [-b] [-q] [--no-pager]" >&2; exit 1; }
read -r faults <"$FLEET_SANDBOX_GUEST/health-faults"
# A login that may not read the system's journal gets no error.
case $faults in *kernel-log-denied*)
    [ "$quiet" ] || echo "-- No entries --"
    exit 0
    ;;
esac
read -r host _ <"$FLEET_SANDBOX_GUEST/identity"
while IFS= read -r line; do
    printf 'Jan 01 00:00:00 %s kernel: %s\n' "$host" "${line#*] }"
done <"$FLEET_SANDBOX_GUEST/kernel-log"
