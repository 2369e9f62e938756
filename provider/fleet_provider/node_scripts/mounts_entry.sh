# Mounts and unmounts one entry, as root. These functions run in a subshell, and fail by ending it.

folder=$sysroot/$mounts_folder
by_id=$sysroot/dev/disk/by-id
export LC_ALL=C HOME="${HOME:-/root}" PATH="$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin"
umask 022
cd / || exit

has() { command -v "$1" >/dev/null; }

refuse() { printf '%s\n' "$1" && exit 1; }

# What is lacking will come by itself.
not_yet() { printf '%s\n' "$1" && exit 75; }

load() {
    entry=$folder/$1 cache=$sysroot/var/cache/pulumi-fleet/$1 unit=pulumi-fleet-mount-$1
    # shellcheck source=/dev/null
    [ -f "$entry/definition" ] && . "$entry/definition" && read_entry || exit 0
}

# The entry may have been removed while we waited for its lock.
lock() { load "$1" && exec 9<"$entry/definition" && flock 9 && load "$1"; }

# Nothing that we wait for is left open to a stat that cannot be killed.
answers() { timeout -s KILL 20 flock "$entry/path" stat -f "$target/" >/dev/null 2>&1 7>&- 8>&- 9>&-; }

# Lets through the lines that name no mount of ours.
not_ours() { grep -vxF -e "$(cat "$folder"/*/target 2>/dev/null)" -e ''; }

# Sets `place` to the folder with its links followed, and fails if a mount there would hide anything.
check_folder() {
    place=$sysroot$path
    [ -e "$place" ] || return 0
    [ -d "$place" ] || refuse "it is a file, not a folder"
    place=$(readlink -f "$place")
    others=$(place=$place/ awk "$decoded_point"'
        index(point "/", ENVIRON["place"]) == 1 { print point }' "$sysroot/proc/self/mountinfo" 2>/dev/null | not_ours)
    [ -z "$others" ] || refuse "something else is mounted on $(first_few "$others"). Unmount that, or choose another path"
    files=$(find "$place/" -xdev ! -type d | not_ours | head -n 6)
    [ -z "$files" ] || refuse "it would hide $(first_few "$files"). Move the files away, or choose another path"
}

first_few() {
    printf '%s\n' "$1" | root=$sysroot awk '
        index($0, ENVIRON["root"]) == 1 { $0 = substr($0, length(ENVIRON["root"]) + 1) }
        NR > 5 { printf " and more"; exit }
        { printf "%s%s", (NR > 1 ? ", " : ""), $0 }'
}

# Nothing can be written to the bare folder, not even by root where its file system has the immutable flag.
# A folder inside another mount of ours belongs to that one's data, and so gets no flag.
prepare_folder() {
    [ -z "$parent" ] || (entry=$folder/$parent && read_entry && is_mounted) ||
        not_yet "the mount that it is inside is missing"
    check_folder
    if [ ! -d "$place" ]; then
        above=$place
        while [ ! -d "$above/" ]; do printf '%s\n' "$above" && above=${above%/*}; done >"$entry/made"
        mkdir -p "$place" && place=$(readlink -f "$place") || exit
    fi
    target=$place
    printf '%s\n' "$target" >"$entry/target"
    [ -z "$parent" ] && [ ! -e "$entry/guard" ] || return 0
    if chattr +i "$target" 2>/dev/null; then
        echo immutable >"$entry/guard"
    elif is_local "$target"; then
        stat -c %a "$target" >"$entry/guard" && chmod a-w "$target"
    fi
}

# A folder on a file server may be another host's mount point too.
is_local() { df -l "$1" >/dev/null 2>&1; }

restore_folder() {
    if [ -f "$entry/guard" ] && read -r guard <"$entry/guard"; then
        if [ "$guard" = immutable ]; then chattr -i "$target"; else chmod "$guard" "$target"; fi
    fi
    [ -f "$entry/made" ] && { [ -z "$parent" ] || (entry=$folder/$parent && read_entry && is_mounted && answers); } || return 0
    while IFS= read -r made && is_local "$made" && rmdir "$made" 2>/dev/null; do :; done <"$entry/made"
}

run_mount() {
    timeout -k 5 90 mount -o "$mode${options:+,$options}" "$@" "$target" 7>&- 8>&- 9>&-
    case $? in
    0) is_mounted || refuse "mount succeeded, but nothing is mounted there" ;;
    124 | 137) refuse "its source did not answer in 90 s" ;;
    *) exit 1 ;;
    esac
}

# KEY mounts it, or makes a bucket ready for its client. `error` says why not, and on one line.
try_mount() {
    (
        lock "$1"
        (mount_entry) >"$entry/said" 2>&1
        code=$? said=
        [ "$code" = 0 ] || said=$(tail -n 3 "$entry/said" | tr -s '\n\t ' ' ' | sed 's/[. ]*$//')
        printf '%s\n' "$said" >"$entry/error"
        exit "$code"
    )
}

mount_entry() {
    if is_mounted; then
        answers
        case $?,$kind in
        0,*) has_turned_read_only || has_lost_device || { grow && return; } ;;
        # It goes on by itself once its server is back, which a new mount would not.
        124,nfs | 137,nfs | 124,fstab | 137,fstab) refuse "it is mounted, but its server does not answer" ;;
        esac
        unmount
    fi
    prepare_folder
    case $kind in
    volume) mount_volume ;;
    local) mount_local ;;
    bucket) check_bucket ;;
    *) run_mount -t "$type" --source "$source" ;;
    esac
}

# Reading where these links point does not touch the mount.
check_unused() {
    pids=$(find /proc/[0-9]*/cwd /proc/[0-9]*/exe /proc/[0-9]*/fd -maxdepth 1 -type l -printf '%p %l/\n' 2>/dev/null |
        place="$(readlink "$target" || printf %s "$target")/" awk '
            index(substr($0, length($1) + 2), ENVIRON["place"]) == 1 && split($1, part, "/") && !seen[part[3]]++ { print part[3] }')
    # shellcheck disable=SC2086 # Numbers.
    [ -z "$pids" ] || refuse "it is in use by $(name_processes $pids). End that first"
}

name_processes() {
    first_few "$(for pid; do echo "$(cat "/proc/$pid/comm") (pid $pid of $(stat -c %U "/proc/$pid"))"; done 2>/dev/null)"
}

unmount() {
    # A client that has died can be replaced under its open files, which are lost to their programs anyway.
    if [ "$kind" != volume ] && [ "$kind" != local ] && ! answers; then
        [ "$kind" = bucket ] || check_unused
        timeout -s KILL 60 umount -l -c -i "$target" >/dev/null 2>&1 8>&- 9>&-
        ! is_mounted || refuse "it does not answer, and could not be detached"
        return
    fi
    check_unused
    umount -c "$target" || exit
    [ -f "$entry/device" ] && IFS= read -r device <"$entry/device" && device=$(readlink -f "$device") || return 0
    # A container keeps a mount of its own, and a detach would lose what it writes.
    pids=$(grep -ls " $device " /proc/[0-9]*/mountinfo | cut -d/ -f3)
    [ -n "$pids" ] || return 0
    (mount_volume) >/dev/null 2>&1
    # shellcheck disable=SC2086 # Numbers.
    refuse "the volume is also mounted elsewhere, for $(name_processes $pids). End or unmount that first"
}

# KEY is what the entry's unit runs at each boot. Nothing waits for it.
keep() {
    until try_mount "$1"; do sleep 10; done
    load "$1"
    if [ "$kind" = bucket ] && ! is_mounted; then serve_bucket; fi
}

# udev runs this when a disk has grown.
grow_all() {
    for each in "$folder"/*/; do (key=${each%/} && lock "${key##*/}" && grow); done
}
