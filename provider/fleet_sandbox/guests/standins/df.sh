#!/bin/sh
# `df -Pk` of the guest's own folders shows a disk of 1 TiB. All else is about this machine.
is_own() {
    [ "${1-}" = -Pk ] && [ $# -gt 1 ] || return 1
    shift
    for folder; do
        case $folder/ in "$FLEET_SANDBOX_GUEST"/* | "$resolved"/*) ;; *) return 1 ;; esac
    done
}
here=$PWD
cd -P "$FLEET_SANDBOX_GUEST" && resolved=$PWD && cd "$here" || exit
is_own "$@" || PATH=/usr/bin:/bin exec df "$@"
shift
read -r faults <"$FLEET_SANDBOX_GUEST/health-faults"
case $faults in *disk-full*) use='1073741824 0 100%' ;; *) use='107374182 966367642 10%' ;; esac
echo 'Filesystem     1024-blocks      Used Available Capacity Mounted on'
for _; do echo "/dev/root       1073741824 $use /"; done
