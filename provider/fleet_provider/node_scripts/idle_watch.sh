# Runs as root for as long as the node does, and stops or ends it once it has been idle long enough.
# Given: wait_for, down, discard, limit (hundredths of a second), pause (seconds) and the cloud's power_off.
# It keeps nothing on disk, so each boot starts a whole new idle period.

note() { echo "pulumi-fleet-idle: $*"; }

# The time since boot never jumps.
clock() { read -r now _ </proc/uptime && now=${now%.*}${now#*.}; }

shared_folder() {
    if [ -n "${PULUMI_FLEET_HOST_DIR-}" ]; then echo "$PULUMI_FLEET_HOST_DIR/shared"
    elif [ -d /var/lib/pulumi-fleet ]; then echo /var/lib/pulumi-fleet/shared
    else echo /var/tmp/pulumi-fleet-shared
    fi
}

# PATTERN COMMAND...: whether the output matches. A command that hangs counts as a match, as it may
# hide work. One that is absent or fails does not.
shows() {
    pattern=$1
    shift
    said=$(timeout -k 5 60 "$@" 2>/dev/null)
    case $? in 124 | 137) return 0 ;; esac
    printf '%s\n' "$said" | awk "$pattern { found = 1 } END { exit !found }"
}

# GPU memory in use with no visible process means a process in another PID namespace, except on a Grace
# superchip, whose memory Linux uses too. AMD's monitors have the driver open, but no queue.
gpu_is_held() {
    for queue in /sys/class/kfd/kfd/proc/*/queues/*; do [ -d "$queue" ] && return; done
    # shellcheck disable=SC2016 # These are awk patterns.
    shows '/^[0-9]+,/ && !/mps-server$/' nvidia-smi --query-compute-apps=pid,name --format=csv ||
        shows '$1+0 > 1024 && !/ G[HB][0-9]/' nvidia-smi --query-gpu=memory.used,name --format=csv
}

# A job that came and went between two looks has still changed its record.
job_ran() {
    shared=$(shared_folder)
    seen=$newest
    # shellcheck disable=SC2012 # Only a change in the listing matters, not its names.
    newest=$(ls -lt --full-time "$shared/jobs" 2>/dev/null | sed -n 2p)
    [ "$newest" != "$seen" ] || any_lease_is_held "$shared"
}

# A session is a child of sshd's process for one login. What outlives a logout gets another parent.
someone_is_logged_in() {
    ps -eww -o pid= -o ppid= -o args= | awk '
        $3 ~ /^sshd(-session)?:$/ && $4 ~ /@/ { login[$1] = 1; if ($4 !~ /sftp$/) next }
        !/pulumi-fleet-probe|<defunct>$/ { parent[$2] = 1 }
        END { for (pid in login) if (pid in parent) exit 0; exit 1 }'
}

# Files that are not yet in their bucket would end with the node. A stop keeps them, and so waits only an hour.
has_uploads() {
    [ "$down" = true ] || set -- -mmin -60
    find "${PULUMI_FLEET_SYSROOT-}"/var/cache/pulumi-fleet/*/vfsMeta -type f "$@" \
        -exec grep -l '"Dirty": true' {} + 2>/dev/null | grep -q .
}

# On a node of our Slurm, `is_idle` also drains the node while it is closed: see slurm_drain.sh.
slurm() { ! in_slurm || [ ! -x "$slurm_folder/drain" ] || [ "$wait_for" = none ] || "$slurm_folder/drain" "$1"; }

is_in_use() {
    [ "$wait_for" != none ] || return 1
    job_ran || gpu_is_held || shows NF docker ps -q --filter label=pulumi-fleet || has_uploads ||
        ! slurm is_idle || { [ "$wait_for" = jobs_and_ssh ] && someone_is_logged_in; }
}

# Runs a command in the folder of leases, with that folder locked.
in_leases() (
    shared=$(shared_folder)
    cd -P "${shared%/*}" && step_into "${shared##*/}" && step_into leases && exec 4<. && flock 4 && "$@"
)

# Closes the node to new jobs and then checks it again, so that no job can start before the power-off.
close_if_unused() {
    in_leases hold_closed idle 1200
    ! is_in_use
}

shut_down() {
    note "idle at $(date +%s)"
    power_off
}

newest=
idle_since=
while sleep "$pause"; do
    if is_in_use; then
        idle_since=
        continue
    fi
    clock
    [ $((now - ${idle_since:=$now})) -ge "$limit" ] || continue
    slurm is_last || continue
    close_if_unused || idle_since=
    { [ -n "$idle_since" ] && shut_down; } || in_leases rmdir closing-idle
done
