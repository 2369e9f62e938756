# Makes, lists and removes the folders of jobs. They lie in `job_dir`, or without it in the login's home.
# Other nodes may share them, and cannot see our leases. So these lie beside a folder NAME that is in use:
#   .NAME@live-JOB-RANK  a file that the rank's supervisor keeps touching
#   .NAME@copy-JOB       a folder, made by the one rank that unpacks the workdir
#   .NAME@last           "JOB-RANK" of the last run of a named job. This one stays.

folders=$HOME/pulumi-fleet-work
[ -z "$job_dir" ] || folders=${PULUMI_FLEET_SYSROOT-}$job_dir

show_folders() {
    if [ -n "$only" ]; then
        show_folder "$folders/$person/$only"
        return
    fi
    for path in "$folders/$person"/*; do show_folder "$path"; done
    [ -z "$job_dir" ] || return 0
    for path in "$folders"/[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f]-[0-9]*; do
        show_folder "$path"
    done
}

show_folder() {
    [ -d "$1" ] && [ ! -h "$1" ] || return 0
    if is_in_use "$1"; then use=used; else use=idle; fi
    first_line "${1%/*}/.${1##*/}@last"
    say folder "$(date -r "$1" +%s) $use $line $1"
}

is_in_use() {
    name=${1##*/}
    if is_locked "$shared/leases/${name%-*}"; then return 0; fi
    for sign in "${1%/*}/.$name@live-"*; do
        [ -e "$sign" ] || continue
        holder=${sign##*@live-}
        holder=${holder%-*}
        if is_locked "$shared/leases/$holder"; then return 0; fi
        # A sign that is new, and not that of a rank that died here, is another node's.
        read -r writer <"$sign"
        if [ "$writer" != "$(uname -n) $shared" ] && [ -n "$(find "$sign" -mmin -10)" ]; then return 0; fi
    done
    return 1
}

remove_folder() {
    if is_in_use "$job_folder"; then return 0; fi
    said=$(rm -rf -- "$job_folder" "${job_folder%/*}/.${job_folder##*/}@"* 2>&1) ||
        fail "cannot remove $job_folder: ${said%%"$newline"*}"
    say removed
}
