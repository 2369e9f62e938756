#!/bin/sh
# The guest's own folders are on a disk of 1 TiB, for the two forms of df below. All else is about this machine.
is_own() {
    case "${1-} ${2-}" in
        '-Pk '*) shift ;;
        '-k --output=itotal,iavail,source,size,used,avail,pcent,target') with_inodes=1 && shift 2 ;;
        *) return 1 ;;
    esac
    [ $# -gt 0 ] || return 1
    for folder; do
        case $folder/ in "$FLEET_SANDBOX_GUEST"/* | "$resolved"/*) ;; *) return 1 ;; esac
    done
}
here=$PWD with_inodes=
cd -P "$FLEET_SANDBOX_GUEST" && resolved=$PWD && cd "$here" || exit
is_own "$@" || PATH=/usr/bin:/bin exec df "$@"
shift
read -r faults <"$FLEET_SANDBOX_GUEST/health-faults"
case $faults in *disk-full*) use='1073741824 0 100%' ;; *) use='107374182 966367642 10%' ;; esac
if [ "$with_inodes" ]; then
    shift
    case $faults in *inodes-full*) inodes='67108864        0 ' ;; *) inodes='67108864 66000000 ' ;; esac
    echo '  Inodes    IFree Filesystem      1K-blocks      Used     Avail Use% Mounted on'
else
    inodes=
    echo 'Filesystem     1024-blocks      Used Available Capacity Mounted on'
fi
for _; do echo "$inodes/dev/root       1073741824 $use /"; done
