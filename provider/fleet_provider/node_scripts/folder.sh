# Makes, lists and removes the folders of jobs. They lie in `job_dir`, or without it in the login's home.
# Other nodes may share them, and cannot see our leases. So these lie beside a folder NAME:
#   .NAME@live-JOB-RANK  while it is in use: a file that names the node, which keeps touching it
#   .NAME@copy-JOB       while it is in use: a folder, made by the one rank that unpacks the workdir
#   .NAME@last           "JOB-RANK" of the last run of a named job
#   .NAME@sent           the paths that the last workdir of a named job brought

# Sets `signs` to the start of those paths for the folder $1, and `this_node` to our name in them.
locate_signs() {
    signs=${1%/*}/.${1##*/}@
    read -r this_node </proc/sys/kernel/hostname
    this_node="$this_node $shared"
}

locate_folders() {
    folders=$HOME/pulumi-fleet-work
    [ -z "$job_dir" ] || folders=${PULUMI_FLEET_SYSROOT-}$job_dir
}

# What is written beneath a missing mount fills the root disk, and is hidden once the mount is back.
require_mount() {
    [ -n "$job_dir" ] || return 0
    root=${PULUMI_FLEET_SYSROOT-}
    while IFS= read -r point; do
        case $job_dir/ in "${point%/}"/*) ;; *) continue ;; esac
        [ -z "${point%/}" ] || is_mounted "$root${point%/}" ||
            fail "$point is not mounted, so no job can have its folder in $job_dir"
    done <<END
$mounts
$(awk '$1 !~ /^#/ { gsub(/\\040/, " ", $2); print $2 }' "$root/etc/fstab" 2>/dev/null)
END
}

is_mounted() {
    POINT=$(cd -P -- "${1%/*}/" && printf '%s' "${PWD%/}/${1##*/}") TARGET=$(cd -P -- "$1" && pwd) awk '
        { gsub(/\\040/, " ", $5); gsub(/\\134/, "\\", $5) }
        $5 == ENVIRON["POINT"] || $5 == ENVIRON["TARGET"] { found = 1 }
        END { exit !found }' "$root/proc/self/mountinfo"
} 2>/dev/null

# A job that has no use for its folder runs without one.
make_folder() {
    # The end of another job removes the parent if that is empty, so one try may fail.
    said=$({ try_folder 2>/dev/null || try_folder; } 2>&1) || [ "$folder_kind" = spare ] ||
        fail "cannot make the job's folder $job_folder: ${said%%"$newline"*}"
}

try_folder() (
    umask "$login_umask"
    locate_signs "$job_folder"
    # Every login makes its own folders in `job_dir`.
    if [ -n "$job_dir" ] && [ ! -d "$folders" ]; then mkdir -p -- "$folders" && chmod 1777 -- "$folders"; fi
    mkdir -p -- "${job_folder%/*}" && printf '%s\n' "$this_node" >|"${signs}live-$job-$rank" &&
        umask 077 && mkdir -p -- "$job_folder" && touch -- "$job_folder"
)

# The supervisor calls this every so often, so that a node that is lost leaves most of its log.
tend_folder() {
    locate_signs "$job_folder"
    touch -c -- "$job_folder" "${signs}live-$job-$rank"
    [ "$folder_kind" != named ] || echo "$job-$rank" >"${signs}last"
    [ -n "$job_dir" ] || return 0
    kept=$job_folder/pulumi-fleet-logs/$job-$rank.log
    mkdir -- "${kept%/*}"
    copied=$(wc -c <"$kept") || copied=0
    copied=$((copied / 65536))
    # Some file systems take only whole files.
    dd if=log of="$kept" bs=65536 skip="$copied" seek="$copied" conv=notrunc || cat log >"$kept"
}

has_kept_logs() { [ -d "$1/pulumi-fleet-logs" ]; }

# $1 is the supervisor's state. A named folder is removed only if it is empty and no job has ever run in it.
leave_folder() {
    [ "$1" != running ] || tend_folder
    [ "$1" != running ] || [ -z "$job_dir" ] || echo "ended $(date +%s) $2" >"${kept%.log}.end"
    locate_signs "$job_folder"
    rm -rf -- "${signs}live-$job-$rank" "${signs}copy-$job"
    case $1.$folder_kind in
    reserved.named) [ -e "${signs}last" ] || is_in_use "$job_folder" || rmdir -- "$job_folder" ;;
    # Another rank may have started in a folder that we share.
    reserved.*) has_kept_logs "$job_folder" || rm -rf -- "$job_folder" ;;
    running.spare) rmdir -- "$job_folder" ;;
    esac
    rmdir -- "${job_folder%/*}"
}

show_folders() {
    locate_folders
    if [ -n "$only" ]; then
        show_folder "$folders/$person/$only"
        return
    fi
    for path in "$folders/$person"/*; do
        # With a `job_dir` such as /scratch, a person's other data lies among the folders of jobs.
        if [ -z "$job_dir" ] || has_kept_logs "$path"; then show_folder "$path"; fi
    done
    [ -z "$job_dir" ] || return 0
    for path in "$folders"/[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f]-[0-9]*; do
        show_folder "$path"
    done
}

show_folder() {
    [ -d "$1" ] && [ ! -h "$1" ] || return 0
    if is_in_use "$1"; then use=used; else use=idle; fi
    first_line "${signs}last"
    say folder "$(date -r "$1" +%s) $use $line $1"
}

is_in_use() {
    locate_signs "$1"
    name=${1##*/}
    if is_locked "$shared/leases/${name%-*}"; then return 0; fi
    for sign in "${signs}live-"*; do
        [ -e "$sign" ] || continue
        holder=${sign##*@live-}
        # A job of Slurm's holds no lease.
        if is_locked "$shared/leases/${holder%-*}" || is_locked "$private/jobs/${holder%-*}"; then return 0; fi
        if [ "$(cat -- "$sign")" != "$this_node" ] && [ -n "$(find "$sign" -mmin -10)" ]; then return 0; fi
    done
    return 1
}

remove_folder() {
    if is_in_use "$job_folder"; then return 0; fi
    said=$(rm -rf -- "$job_folder" "${signs:?}"* 2>&1) ||
        fail "cannot remove $job_folder: ${said%%"$newline"*}"
    say removed
}
