#!/bin/sh
# Makes one simulated disk of several. Anything else is only logged.
printf '%s\n' "mdadm $*" >>"${FLEET_SANDBOX_GUEST:?}/commands.log"
[ "$1 $2" = "--create $FLEET_SANDBOX_GUEST/root/dev/md/pulumi-fleet" ] || exit 0
array=$2 size=0
for disk; do
    [ -f "$disk/size" ] || continue
    echo linux_raid_member >"$disk/signature"
    size=$((size + $(cat "$disk/size")))
done
mkdir -p "$array/data" && echo "$size" >"$array/size"
