#!/bin/sh
# Knows the guest's simulated disks, and no other. Like the real one, it answers a disk that it cannot read as a blank one.
for device; do :; done
[ -f "$device/signature" ] && read -r type <"$device/signature" && [ "$type" != unreadable ] || exit 2
case "$* $type" in
    *"-o value"*" gpt") ;;
    *"-o value"*) echo "$type" ;;
    *" gpt") echo PTTYPE=gpt ;;
    *" crypto_LUKS") printf '%s\n' "TYPE=$type" USAGE=crypto ;;
    *" linux_raid_member" | *" LVM2_member") printf '%s\n' "TYPE=$type" USAGE=raid ;;
    *) printf '%s\n' "TYPE=$type" USAGE=filesystem ;;
esac
