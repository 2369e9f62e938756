# Leases `count` of the blocks in `candidates`, and starts a supervisor that holds them.

take_lease() {
    for tool in flock setsid mkfifo awk base64; do
        command -v "$tool" >/dev/null || fail "jobs need the program $tool. Install it"
    done
    is_ours || refuse "it is no longer claimed by this fleet"
    [ -z "$image" ] || find_runtime || refuse "it has no container runtime that this login can use ($problems)"
    require_mount
    locate_folders
    job_folder=$folders/$folder_name
    make_shared leases
    lock_leases || fail "cannot lock $PWD"
    # The lease is held already if the answer to a first try was lost.
    is_locked "$job" || make_lease
    exec 4<&-
    enter_job || fail "cannot enter the folder of job $job"
    while [ ! -s link ] && is_locked "$PWD"; do pause; done
    first_line link && say link "$line"
    first_line "$shared/leases/$job/lease" || refuse "the lease ended at once"
    say leased "$line"
    make_folder
    say folder "$job_folder"
    if [ -f "$private/env" ]; then say env; fi
    forget_jobs "$history"
}

refuse() {
    say refused "$1"
    finish
}

make_lease() {
    if in_slurm; then refuse "it belongs to Slurm, which hands out its GPUs"; fi
    if is_cordoned; then refuse "it is cordoned"; fi
    (is_ours) || refuse "it is no longer claimed by this fleet"
    clear_dead_leases
    read_leases
    choose_blocks
    [ -n "$port" ] || choose_port
    { (umask 0 && mkdir "$job" && enter "$PWD/$job" && : >starting &&
        { [ "$folder_kind" != named ] || printf '%s\n' "$folder_name" >name; } &&
        printf '1 %s %s %s %s\n' "$out_of" "$blocks" "$port" "$user" >lease) &&
        exec 9<"$job/." && flock 9; } || fail "cannot write a lease in $PWD. Is the disk full?"
    make_record
    start_supervisor
}

read_leases() {
    taken=
    ports=
    for name in *; do
        [ -e "$name" ] || continue
        case $name in closing-*) refuse "it is about to be stopped, ended or released" ;; esac
        if first_line "$name/name" && [ "$line" = "$folder_name" ]; then refuse "job $name has the same name"; fi
        first_line "$name/lease" || is_locked "$name" || continue
        case $line in "1 $out_of ,"*) ;; *) refuse "job $name has it" ;; esac
        line=${line#* * }
        taken=$taken${line%% *}
        line=${line#* }
        ports="$ports ${line%% *} "
    done
}

choose_blocks() {
    blocks=,
    for block in $candidates; do
        case $taken in *",$block,"*) continue ;; esac
        blocks=$blocks$block,
        count=$((count - 1))
        [ "$count" -gt 0 ] || return 0
    done
    refuse "another job has just taken it"
}

# Finds a free even port for the job. The next port is for the link between its ranks.
choose_port() {
    port=$first_port
    while case $ports in *" $port "*) ;; *) is_bound "$port" || is_bound "$((port + 1))" ;; esac; do
        port=$((port + 2))
    done
}

is_bound() { grep -qs "^ *[0-9]*: [0-9A-F]*:$(printf %04X "$1") " /proc/net/tcp /proc/net/tcp6; }

make_record() {
    make_shared jobs
    umask 022
    # The record stays open, so that we never write to a file that someone put in its place.
    { command exec 7>"$job" && printf '%s\n' "$record" >&7; } || fail "cannot write $PWD/$job"
    umask 077
}

start_supervisor() {
    make_private
    { mkdir -p "jobs/$job" && enter_job && mkfifo events outcome ${tty:+terminal} && : >log &&
        { [ "$ranks" != 1 ] || echo ok >./link; } &&
        printf '%s\n' "$job_folder" >folder && { [ -z "$image" ] || echo "$runtime" >runtime; } &&
        printf '%s\n' "$supervisor" >supervisor.sh && printf '%s\n' "$link_program" >link.py &&
        printf '%s\n' "$link_settings" >link.json; } || fail "cannot write in $private/jobs. Is the disk full?"
    exec 6<. 8<>events
    flock 6
    detach sh supervisor.sh "$shared" "$job" "$port" "$patience" "$grace" "$login_umask" "$ranks" "$rank" \
        "$folder_kind" "$job_dir" "$time_limit" >/dev/null 2>&1 4<&-
    exec 6<&- 7>&- 8>&- 9<&-
}
