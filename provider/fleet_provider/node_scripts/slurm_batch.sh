# The batch script of a job that `run` submitted to Slurm. It sends itself to each node, to run one rank there.
# The job's data come before it, and the workdir after it, since the nodes may share no folder.
# A rank keeps the files that the launcher's supervisor would, so that `logs` and `ssh JOB` work alike.

# A task of an array adds its number to the key, and so has folders of its own.
enter_own_folder() {
    login_umask=$(umask) task=${SLURM_ARRAY_TASK_ID-} restart=${SLURM_RESTART_COUNT:-0}
    slurm_id=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${task:+_$task}
    job=$(printf %08x $(((0x$key + ${task:-0}) % 0x100000000)))
    umask 077
    locate
    make_private
    { mkdir -p "jobs/$job" && enter_job && exec 2>>log; } || fail "cannot write in $private/jobs"
    umask "$login_umask"
}

fail() {
    echo "pulumi-fleet: $1" >&2
    exit 1
}

run_batch() {
    # If we ended first, Slurm would not give the ranks their time to end.
    trap : TERM
    enter_own_folder
    # Slurm itself restarts a job whose node is lost, and does not count.
    [ "$restart" -le "$restarts" ] || fail "job $slurm_id has used up its restarts"
    if [ "$restart" != 0 ] && [ "$restart" = "$restarts" ]; then scontrol update "JobId=$slurm_id" Requeue=0; fi
    nodes=$({ echo "$first_nodes" | tr , '\n'; scontrol show hostnames; } | awk 'NF && !seen[$0]++')
    leader=127.0.0.1
    [ "$ranks" = 1 ] || leader=$(scontrol show node "${nodes%%"$newline"*}" | sed -n 's/^ *NodeAddr=\([^ ]*\).*/\1/p')
    ports='' first_port=$((20000 + SLURM_JOB_ID % 4500 * 2))
    choose_port
    { [ -z "$has_workdir" ] || on_each_node unpack_rank <"$0"; } && began=$(date +%s) &&
        sed '/^exit$/q' "$0" | on_each_node run_rank
    code=$?
    [ "$code" != 0 ] && [ "$restart" -lt "$restarts" ] || return "$code"
    if [ -n "$time_limit" ] && [ "$(($(date +%s) - ${began:-0}))" -ge "$time_limit" ]; then return "$code"; fi
    # Slurm would also bring back a job that has just been cancelled.
    if [ "$(squeue --noheader "--jobs=$slurm_id" --format=%T)" = RUNNING ]; then
        echo "pulumi-fleet: job $slurm_id exited with $code. Restart $((restart + 1)) of $restarts follows." >&2
        # The requeue's own SIGTERM may reach scontrol, and the shell would write that in the log.
        (trap '' TERM && exec scontrol requeue "$slurm_id")
    fi
    return "$code"
}

# Returns the code of the rank that failed first. srun alone would give the highest, and kill the others outright.
on_each_node() {
    trap : TERM
    {
        trap : TERM
        # shellcheck disable=SC2016 # The inner shell expands these.
        srun --quiet "--nodes=$ranks" "--ntasks=$ranks" --kill-on-bad-exit=1 --export=ALL --chdir=/ \
            sh -c 'file=$(mktemp) && cat >"$file" && exec sh "$file" "$@"' sh "$1" "$nodes" "$leader" "$port"
        echo "exit $?"
    } | {
        trap : TERM
        code=0 stopper=''
        while read -r word said; do
            [ "$word" = exit ] && [ "$code" = 0 ] && [ "$said" != 0 ] || continue
            code=$said
            [ "$ranks" != 1 ] || continue
            # A rank that is only just starting may miss the first signal.
            while scancel --quiet --signal=TERM "$slurm_id"; do sleep 25; done >/dev/null 2>&1 &
            stopper=$!
        done
        [ -z "$stopper" ] || kill "$stopper"
        exit "$code"
    }
}

enter_rank() {
    exec 3<"$0"
    rm -f "$0"
    enter_own_folder
    exec 6<. && flock 6
    rank=$(($(echo "$1" | grep -nxF "$SLURMD_NODENAME" | cut -d : -f 1) - 1))
    require_mount
    locate_folders
    if [ -n "$job_name" ]; then
        job_folder=$folders/$person/$job_name${task:+_$task}
    elif [ -n "$job_dir" ]; then
        job_folder=$folders/$person/$job
    else
        job_folder=$folders/$job-$rank
    fi
    printf '%s\n' "$job_folder" >folder
    [ -z "$image" ] || { find_runtime && echo "$runtime" >runtime; } || fail "no container runtime works: $problems"
    make_folder
}

unpack_rank() {
    enter_rank "$1"
    rm -f unpacks
    if [ -n "$job_name" ] || [ "$restart" != 0 ]; then : >resumes; fi
    # shellcheck disable=SC2317,SC2329 # This replaces the function in common.sh.
    say() { [ "$1" != kept ] || echo "pulumi-fleet: kept $2, which is newer than the workdir's"; }
    sed '1,/^exit$/d' <&3 | base64 -d | unpack_workdir 3<&0 >>log
}

run_rank() {
    stopping=''
    trap 'stopping=yes' TERM HUP
    enter_rank "$1"
    exec 3<&-
    lease=$shared/leases/$job
    describe_rank "$2" "$3" >rank
    (umask 077 && printf %s "$runner" | base64 -d >run) && exec 4<run && rm -f run late session
    echo $$ >started
    kept=$job_folder/pulumi-fleet-logs/$job-$rank.log
    [ ! -e "$kept" ] || mv -f -- "$kept" "$kept.$restart"
    while :; do tend_folder; sleep 30; done >/dev/null 2>&1 4<&- 6<&- &
    tender=$!
    end_in_time >/dev/null 2>&1 4<&- 6<&- &
    timer=$!
    {
        [ -z "$stopping" ] && (exec setsid sh /proc/self/fd/4 "$PWD" job </dev/null >>log 2>&1 6<&- 8>session)
        code=$?
    } 2>/dev/null
    if [ -e late ]; then code=124; fi
    echo "exit $code"
    if [ "$code" != 0 ] && [ "$ranks" != 1 ] && [ -z "$stopping" ]; then
        echo "pulumi-fleet: rank $rank exited with $code." >&2
    fi
    # A subshell that has only just begun still has our trap, so it would outlive SIGHUP and hold the node.
    { kill -s KILL "$tender" "$timer"; wait "$tender" "$timer"; } 2>/dev/null
    kill -s HUP 0
    end_command
    leave_folder running "exited $code" 2>/dev/null
    # The launcher keeps a number of logs, which an array alone could exceed.
    find "$private/jobs" -mindepth 2 -maxdepth 2 -name started -mtime +30 2>/dev/null | while IFS= read -r old; do
        is_locked "${old%/*}" || rm -rf -- "${old%/*}"
    done
}

# Slurm counts time in minutes, and its SIGKILL would leave us no time to clear up. Its SIGTERM ends our sleep.
end_in_time() {
    trap : TERM
    if sleep "${time_limit:-999999999}"; then : >late; else sleep "$grace" && grace=0; fi
    end_command
}

end_command() {
    session=$(cut -d ' ' -f 2 ./session 2>/dev/null)
    read_stamp
    end_job "$session"
}

# Prints what the runner could not know before. $1 and $2 are the address and the port of rank 0.
describe_rank() {
    cards=${CUDA_VISIBLE_DEVICES:-${ROCR_VISIBLE_DEVICES-}}
    [ -n "${SLURM_STEP_GPUS-}" ] || cards=''
    count=$(echo "$cards" | awk -F , '{ print NF }')
    echo "job=$job"
    meeting="MASTER_ADDR=$1 MASTER_PORT=$2 NODE_RANK=$rank NNODES=$ranks"
    echo "set_rank_defaults() { export PET_$(echo "$meeting" | sed 's/ / PET_/g') PET_NPROC_PER_NODE=$((count ? count : 1)); }"
    masks="CUDA_VISIBLE_DEVICES=$cards CUDA_DEVICE_ORDER=PCI_BUS_ID"
    [ ! -e /dev/kfd ] || masks="$masks HIP_VISIBLE_DEVICES=$cards"
    [ ! -e /dev/kfd ] || [ -n "$cards" ] || masks="$masks ROCR_VISIBLE_DEVICES="
    echo "set_rank_env() { export $meeting $masks GPUS_PER_NODE=$count PULUMI_FLEET_JOB='$prefix$slurm_id'"
    printf "export PULUMI_FLEET_JOB_DIR='%s'; }\n" "$(printf '%s\n' "$job_folder" | sed "s/'/'\\\\''/g")"
    [ -n "$image" ] && [ -n "$cards" ] || return 0
    inner=$(seq -s , 0 $((count - 1)))
    if [ -e /dev/kfd ]; then
        echo "amd=$SLURM_STEP_GPUS inner_masks='CUDA_VISIBLE_DEVICES=$inner${newline}HIP_VISIBLE_DEVICES=$inner'"
    else
        # An engine's daemon is outside the job's cgroup, where the cards have other numbers.
        ids=$(nvidia-smi --query-gpu=index,uuid --format=csv,noheader |
            awk -F ', *' -v cards=",$cards," 'index(cards, "," $1 ",") { printf "%s%s", comma, $2; comma = "," }')
        [ -n "$ids" ] || fail "nvidia-smi does not show the job's GPUs"
        echo "nvidia=$ids inner_masks='CUDA_VISIBLE_DEVICES=$inner${newline}NVIDIA_VISIBLE_DEVICES=$ids'"
    fi
}
