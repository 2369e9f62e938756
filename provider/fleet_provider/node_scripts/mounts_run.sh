# What the login does about mounts.

run_mounts() {
    sysroot=${PULUMI_FLEET_SYSROOT-}
    [ -n "$wanted" ] || has_leftovers || { say said finished && return; }
    run_as_root "$sysroot" "$(id -un)"
}

# Another fleet's mounts are not ours to undo, and so need no sudo. A folder without entries is a dead run's.
has_leftovers() {
    set -- "$sysroot/$mounts_folder"/*/fleet
    if [ -f "$1" ]; then grep -qx "$fleet" "$@"; else [ -d "$sysroot/$mounts_folder" ]; fi
}

# A job makes `job_dir` if it is not there, so the nearest folder that is decides.
# shellcheck disable=SC2016 # For the inner shell, which is killed if a mount hangs.
check_job_dir() {
    timeout -s KILL 10 sh -c 'until [ -e "${1:-/}" ]; do set -- "${1%/*}"; done; [ -d "$1/" ] && [ -w "$1/" ] && [ -x "$1/" ]' \
        sh "${PULUMI_FLEET_SYSROOT-}$job_dir" >/dev/null 2>&1 || say unwritable
}
