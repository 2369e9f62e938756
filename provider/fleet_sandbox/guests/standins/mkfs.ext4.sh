#!/bin/sh
# Erases a simulated disk, whatever it holds, and counts that. Any other device is only logged.
printf '%s\n' "mkfs.ext4 $*" >>"${FLEET_SANDBOX_GUEST:?}/commands.log"
for device; do :; done
[ -f "$device/size" ] && [ -d "$device/data" ] || exit 0
if [ -n "$(find "$device/data/" -type f)" ]; then echo data; else echo blank; fi >>"$device/formats"
find "$device/data/" -mindepth 1 -delete
cp "$device/size" "$device/file-system-size"
echo ext4 >"$device/signature"
