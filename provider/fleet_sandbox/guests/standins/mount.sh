#!/bin/sh
# Under the guest's own root, a link takes the folder's place. Any other mount is only logged, so that a
# `setup` script changes nothing on this machine.
guest=${FLEET_SANDBOX_GUEST:?}
printf '%s\n' "mount $*" >>"$guest/commands.log"
type='' options=rw source='' target='' bind=''
while [ $# -gt 0 ]; do
    case $1 in
        -t) type=$2; shift ;;
        -o) options=$2; shift ;;
        --source) source=$2; shift ;;
        --bind) bind=yes ;;
        -*) ;;
        *) if [ "$source" ]; then target=$1; else source=$1; fi ;;
    esac
    shift
done
table=$guest/root/proc/self/mountinfo
fail() { echo "mount: $target: $1" >&2; exit 32; }
# Inside another mount, the folder is in that one's data.
is_inside() { case $target in "$(readlink -f "$1")"/*) ;; *) return 1 ;; esac; }
is_own() {
    is_inside "$guest/root" && return
    for outer in "$guest"/mounted/*; do [ -h "$outer" ] && is_inside "$outer" && return; done
    return 1
}
is_own || exit 0
[ -d "$target" ] || fail "mount point does not exist."
if [ "$bind" ]; then
    data=$(readlink -f "$source")
elif [ -f "$source/size" ]; then
    [ -s "$source/signature" ] && [ "$(cat "$source/signature")" = "$type" ] || fail "wrong fs type, bad superblock on $source."
    data=$(readlink -f "$source/data")
else
    case $type in nfs | nfs4) [ -x "$guest/root/sbin/mount.nfs" ] || fail "bad option; you might need a /sbin/mount.<type> helper program." ;; esac
    name=$(printf %s "$source" | tr -c 'A-Za-z0-9.-' _)
    [ ! -f "$guest/refused-$name" ] || fail "$(cat "$guest/refused-$name")"
    case $type in tmpfs) data=$(mktemp -d "$guest/tmpfs.XXXXXX") ;; *) data=${guest%/*}/shares/$name ;; esac
    mkdir -p "$data"
fi
# The guest may lose power between this and the line in its table.
printf '%s\n' "$target" >>"$guest/mount-points"
# Empty folders, which a real mount would hide.
find "$target" -depth -type d -empty -delete && ln -sT "$data" "$target" || fail "the sandbox cannot hide files under a mount."
mkdir -p "${table%/*}" "$guest/mounted" "$guest/bin"
ln -sfn "$data" "$guest/mounted/$(printf %s "$target" | cksum | cut -d' ' -f1)"
# Only a guest that has a mount pays for this stand-in.
ln -sf "${0%/*}/stat-of-mounts" "$guest/bin/stat" 2>/dev/null
case ,$options, in *,ro,*) mode=ro ;; *) mode=rw ;; esac
point=$(printf %s "$target" | sed 's/\\/\\134/g; s/ /\\040/g')
flock "$guest/mounted" sh -c 'printf "%s\n" "$1" >>"$0"' "$table" "100 1 0:50 / $point $mode - ${type:-none} source $mode"
