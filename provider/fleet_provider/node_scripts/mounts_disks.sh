# Volumes and local SSDs. A disk is known by its link in /dev/disk/by-id, as the kernel's names change.

# DEVICE sets `found` to the type of its file system, to `table` or to nothing. It fails on any doubt.
identify() {
    said=$(blkid -p -o export "$1" 2>&1)
    case $?:$said in
    0:*USAGE=filesystem*) found=$(printf '%s\n' "$said" | sed -n 's/^TYPE=//p') ;;
    0:*USAGE=*) refuse "its disk holds $(printf '%s\n' "$said" | sed -n 's/^TYPE=//p'), which is no file system" ;;
    0:*PTTYPE=*) found=table ;;
    # blkid also answers this for a disk that it could not read.
    2:) found= && { can_read "$1" || refuse "its disk cannot be read"; } ;;
    *) refuse "blkid could not tell what is on its disk: $said" ;;
    esac
}

can_read() { dd if="$1" of=/dev/null bs=1048576 count=4 2>/dev/null; }

# The root folder gets its owner from mkfs, so that no crash leaves a volume that the login cannot write to.
format() {
    owner=$(id -u "$login" 2>/dev/null && id -g "$login") || owner='0 0'
    # shellcheck disable=SC2086 # Two numbers.
    mkfs.ext4 -q -m 0 -E "nodiscard,root_owner=$(printf %s:%s $owner)" "$1" </dev/null || exit
    found=ext4
}

mount_volume() {
    for disk in "$by_id/google-$source" "$by_id/scsi-0Google_PersistentDisk_$source" "$by_id"/nvme-*_"$source" ''; do
        [ ! -e "$disk" ] || break
    done
    [ -n "$disk" ] || not_yet "no disk with the serial number $source is attached"
    device=$disk
    identify "$disk"
    if [ "$found" = table ]; then
        choose_partition
    elif [ -z "$found" ]; then
        # One that we have seen a file system on is damaged, not new.
        if [ -z "$may_format" ] || [ -e "$entry/device" ]; then
            refuse "the volume has no file system, and only a new one is formatted. Run mkfs or fsck on $disk"
        fi
        format "$disk"
    fi
    printf '%s\n' "$device" >"$entry/device"
    case $found,$mode in
    ext?,rw)
        options=errors=remount-ro${options:+,$options}
        e2fsck -p "$device"
        [ $? != 4 ] || refuse "its file system is damaged. Run e2fsck on $device"
        ;;
    # A copy from a snapshot has the UUID of its original.
    xfs,*) options=nouuid${options:+,$options} ;;
    esac
    run_mount -t "$found" "$device"
    grow
}

choose_partition() {
    set --
    for partition in "$disk"-part*; do
        if blkid -p -o export "$partition" | grep -q USAGE=filesystem; then set -- "$@" "$partition"; fi
    done
    [ $# = 1 ] || refuse "the volume has partitions with $# file systems, and needs exactly one. Mount it in \`setup\`"
    device=$1
    identify "$device"
}

# Each tool does nothing if the file system fills its disk.
grow() {
    [ "$kind $mode" = "volume rw" ] && is_mounted && IFS= read -r device <"$entry/device" || return 0
    case $device in *-part[0-9]*) growpart "$(readlink -f "${device%-part*}")" "${device##*-part}" ;; esac
    case $(blkid -p -o value -s TYPE "$device") in
    ext?) resize2fs "$device" ;;
    xfs) xfs_growfs "$target" ;;
    btrfs) btrfs filesystem resize max "$target" ;;
    esac || :
}

# The names are those of local SSDs alone, so no boot disk or volume is among them.
mount_local() {
    exec 7>>"$folder/local.lock" && flock 7
    [ -z "$(systemctl list-jobs --no-legend dlami-nvme.service 2>/dev/null)" ] ||
        not_yet "the image is still setting up the local SSDs"
    set --
    for link in "$by_id"/nvme-Amazon_EC2_NVMe_Instance_Storage_* "$by_id"/google-local-nvme-ssd-[0-9]* \
        "$by_id"/google-local-ssd-[0-9]*; do
        case ${link##*/} in *-part[0-9]*) continue ;; esac
        [ -e "$link" ] && disk=$(readlink -f "$link") || continue
        case " $* " in *" $disk "*) ;; *) set -- "$@" "$disk" ;; esac
    done
    [ $# -gt 0 ] || refuse "the node has no local SSDs. Choose a machine type that has them"
    own=$(lsblk -nro MOUNTPOINT "$@" | grep / | awk '{ print length, $0 }' | sort -n | sed 's/^[0-9]* //; q')
    case $own in
    / | /boot | /boot/*) refuse "the system itself is on the local SSDs" ;;
    /*) run_mount --bind "$(printf '%s\n' "$own" | sed 's/\\x20/ /g')" ;;
    *)
        device=$1
        [ $# = 1 ] || find_array "$@"
        identify "$device"
        [ "$found" != table ] || refuse "the local SSDs have partitions that are not ours"
        [ -n "$found" ] || format "$device"
        run_mount -t "$found" "$device"
        [ "$mode" = ro ] || chmod 1777 "$target/"
        ;;
    esac
}

# After a reboot, udev assembles the array under a name of its own choice. After a stop, the disks are blank.
find_array() {
    device=$(lsblk -nrpo TYPE,NAME "$@" | sed -n 's/^raid0 //p' | sed 1q)
    [ -z "$device" ] || return 0
    device=$sysroot/dev/md/pulumi-fleet
    if [ "$(blkid -p -o value -s TYPE "$1")" = linux_raid_member ]; then
        mdadm --assemble "$device" "$@" || not_yet "the local SSDs could not be assembled"
        return
    fi
    for disk; do
        identify "$disk"
        [ -z "$found" ] || refuse "the local SSD $disk holds data that is not ours"
    done
    mdadm --create "$device" --run --quiet --level=0 --raid-devices=$# "$@" || exit
}
