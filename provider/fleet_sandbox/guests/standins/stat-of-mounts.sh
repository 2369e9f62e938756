#!/bin/sh
# `stat -f` of a mount meets its fault, and shows a disk's own size.
for folder; do :; done
folder=${folder%/} faults=$FLEET_SANDBOX_GUEST/mount-faults
if [ "$1" = -f ]; then
    while grep -qsxF "hung $folder" "$faults"; do sleep 0.2; done
    if grep -qsxF "stale $folder" "$faults"; then
        echo "stat: cannot read file system information for '$folder': Stale file handle" >&2
        exit 1
    fi
    if [ "$2" = -c ] && [ -h "$folder" ] && data=$(readlink "$folder") && [ -f "${data%/data}/file-system-size" ]; then
        blocks=$(($(cat "${data%/data}/file-system-size") * 1048576))
        echo "$3" | sed "s/%S/1024/; s/%b/$blocks/; s/%[fa]/$((blocks - $(du -sk "$data" | cut -f1)))/g"
        exit
    fi
fi
PATH=/usr/bin:/bin exec stat "$@"
