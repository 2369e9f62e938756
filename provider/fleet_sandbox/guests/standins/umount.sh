#!/bin/sh
# Undoes a mount under the guest's own root. Any other is only logged.
guest=${FLEET_SANDBOX_GUEST:?}
printf '%s\n' "umount $*" >>"$guest/commands.log"
for target; do :; done
table=$guest/root/proc/self/mountinfo
point=$(printf %s "$target" | sed 's/\\/\\134/g; s/ /\\040/g')
grep -qsF " / $point r" "$table" || exit 0
if [ -h "$target" ] && grep -qF " / $(readlink "$target" | sed 's/\\/\\134/g; s/ /\\040/g')/" "$table"; then
    echo "umount: $target: target is busy." >&2
    exit 32
fi
exec 3<"$guest/mounted" && flock 3
grep -vF " / $point r" "$table" >"$table.new"
mv "$table.new" "$table"
if [ -h "$target" ]; then rm "$target" && mkdir "$target"; fi
if [ -f "$guest/mount-faults" ]; then
    grep -vxF -e "hung $target" -e "stale $target" "$guest/mount-faults" >"$table.new"
    mv "$table.new" "$guest/mount-faults"
fi
