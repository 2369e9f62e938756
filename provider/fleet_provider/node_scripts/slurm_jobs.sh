# Submits, lists and cancels jobs on Slurm's controller, as the login.
#   $state/ended-jobs    Slurm's own record of the jobs that have ended
#   $state/submitted/ID  for a job that `run` submitted: a line of JSON, a space, and the root of its folders

enter_slurm() {
    etc=${PULUMI_FLEET_SYSROOT-}/etc/pulumi-fleet/slurm
    state=$etc/state
    read -r _ _ role controller _ 2>/dev/null <"$etc/member" || fail "there is no Slurm of ours. Run \`pulumi up\`"
    [ "$role" = controller ] || { say controller "$controller" && finish; }
    # The login's own defaults would hide jobs, or change what we ask for.
    # shellcheck disable=SC2046 # Each is the name of a variable.
    unset $(env | sed -nE 's/^((SQUEUE|SCANCEL)_[A-Z_]*|SBATCH_(WAIT|EXPORT|ARRAY_INX))=.*/\1/p')
}

packed() { gzip | base64 | sed "s/^/$mark $1 /"; }

# Slurm's commands keep trying a dead controller. 1AA1 is its usual port.
may_be_running() {
    grep -qs '^ *[0-9]*: [0-9A-F]*:1AA1 [0-9A-F:]* 0A ' /proc/net/tcp /proc/net/tcp6 ||
        grep -qsi SlurmctldPort "${PULUMI_FLEET_SYSROOT-}/etc/slurm/slurm.conf"
}

# Prints a line for each, although a job's name or folder may have several.
ended_jobs() {
    tail -n "$1" "$state/ended-jobs" | awk '{ printf "%s%s", $0, / ExitCode=[0-9]+:[0-9]+ *$/ ? "\n" : " " }'
}

# Shows the job or array `only`, or else all jobs. Names may hold anything, so `fields` has a random separator.
show_slurm_jobs() {
    queue='it is not running'
    # shellcheck disable=SC2015 # Either failure counts.
    may_be_running && queue=$(SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0 timeout 5 \
        squeue --noheader --all --states=all ${only:+"--jobs=$only"} --Format="$fields" 2>&1) ||
        case $queue in *'Invalid job id'*) ;; *) say silent "${queue##*"$newline"}" ;; esac
    printf '%s\n' "$queue" | packed queue
    say zone "$(date +%z)"
    if [ -n "$only" ]; then ended_jobs 30000 | grep -a "JobId=$only "; else ended_jobs 3000; fi | packed ended
    cd -- "$state/submitted" || return 0
    # shellcheck disable=SC2012 # The names are numbers.
    for id in ${only:-$({ ls | sort -rn | head -n 3000; printf '%s\n' "$queue" | cut -d '|' -f 1; } | grep -x '[0-9]*' | sort -u)}; do
        if first_line "$id"; then printf '%s %.3000s\n' "$id" "$line"; fi
    done | packed submitted
}

# Takes the options of sbatch. `batch` holds secrets, so it is no argument. The workdir arrives as file 3.
submit_job() {
    make_private
    if [ -f env ]; then say env; fi
    # The job is there already if the answer to a first try was lost.
    exec 4<. && flock 4
    [ -w "$state/submitted" ] || fail "this login cannot write in $state/submitted"
    id=$(find "$state/submitted/" -type f -mmin -60 -exec grep -lF "\"key\": \"$key\"" {} + 2>/dev/null)
    if [ -n "$id" ]; then say id "${id##*/}" && finish; fi
    # shellcheck disable=SC2094 # The files lose their names, so that not even a kill leaves them behind.
    exec 5>"batch-$mark" 6<"batch-$mark" 7>"workdir-$mark" 8<"workdir-$mark"
    rm -f "batch-$mark" "workdir-$mark"
    printf '%s\n' "$batch" >&5 || fail "cannot write in $private. Is the disk full?"
    if [ -n "$size" ]; then
        say reading
        { cat <&3 >&7 && [ "$(wc -c </proc/self/fd/8)" -eq "$size" ] && base64 <&8 >&5; } ||
            fail "the workdir did not arrive whole in $private. Is the disk full?"
    fi
    cd || fail "this login has no home"
    said=$(umask "$login_umask" && sbatch --parsable "$@" <&6 2>&1) || case $said in
        *time-min*) fail "Slurm refused the job, as --time is above its partition's MaxTime" ;;
        *) fail "Slurm refused the job: ${said##*error: }" ;;
        esac
    id=${said##*"$newline"} id=${id%%;*}
    locate_folders
    (umask 022 && printf '%s %s\n' "$record" "$folders" >"$state/submitted/$id") || {
        scancel "$id"
        fail "cannot write in $state/submitted. Is the disk full?"
    }
    say id "$id"
    find "$state/submitted/" -type f -user "$uid" -mtime +400 -exec rm -f {} +
}

# Slurm lets only a job's own login and root end it.
cancel_job() {
    if [ "$uid" = 0 ] || [ "$(id -un)" = "$owner" ]; then set --; else set -- sudo -n; fi
    said=$("$@" scancel "$only" 2>&1) ||
        fail "job $only was not cancelled${1:+, as that takes the login $owner or sudo}: ${said##*"$newline"}"
}
