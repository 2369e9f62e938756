# Keeps a node drained in Slurm for as long as the fleet has a reason, and no longer. It runs as root: after each
# change of ours, and as Slurm's HealthCheckProgram, which sees to a boot and to a command that has died.
# A drain whose reason is not ours is an administrator's or Slurm's own, and is never changed.
#   drain                    drains or resumes this node
#   drain hold NAME REASON   the same, after saving a reason. An empty one removes it
#   drain other NODE REASON  drains a node that is down. Only a `hold health` on that node resumes it
#   drain is_idle, is_last   for the idle watcher

ours='pulumi-fleet: '
from_other='pulumi-fleet, until a refresh: '

# Sets `facts`, `state` and `reason`.
read_node() {
    facts=$(ask_slurm 5 scontrol show node "$1") || { echo "Slurm's controller does not answer" >&2 && return 1; }
    state=$(printf '%s\n' "$facts" | sed -n 's/^ *State=\([^ ]*\).*/\1/p')
    reason=$(printf '%s\n' "$facts" | sed -n 's/^ *Reason=\(.*\) \[[^[]*\]$/\1/p')
}

is_anothers_drain() {
    case $reason in "$ours"* | "Not responding") return 1 ;; "$from_other"*) [ -z "$is_judged" ] || return 1 ;; esac
    case $state in *DRAIN* | *DOWN* | *FAIL*) ;; *) return 1 ;; esac
}

drain_node() { [ "$reason" = "$2" ] || ask_slurm 5 scontrol update nodename="$1" state=drain reason="$2"; }

# Takes the tests of `find` that the mark must pass.
is_closed() (
    enter "$shared/leases" || exit
    for lease in closing-*; do
        if [ "$lease" != closing-slurm ] && is_locked "$lease" && [ -n "$(find "$lease" -prune "$@")" ]; then exit 0; fi
    done
    exit 1
)

# Prints each reason that is not about to pass.
show_reasons() {
    cat "$slurm_folder"/hold-* 2>/dev/null
    if is_cordoned; then
        printf 'cordoned%s\n' "$(enter "$shared" && dd if=cordon iflag=nofollow,nonblock bs=4096 count=1 2>/dev/null |
            sed -n 's/^{"format":1,"by":"\(.*\)","reason":"\(.*\)"}$/ by \1: \2/; s/\\\(.\)/\1/g; s/: $//; /^ by /p')"
    fi
    slurm_rival
    for entry in "$sysroot/$mounts_folder"/*/; do
        read_entry 2>/dev/null || continue
        if ! is_mounted || has_turned_read_only || has_lost_device; then echo "its mount $path is not usable"; fi
    done
}

settle() {
    close_to_launcher
    read_node "$slurm_node" || return
    lasting=$(show_reasons | head -n 1 | tr '"' "'" | tr -d '[:cntrl:]' | cut -c 1-300)
    wanted=$lasting
    if is_closed; then wanted=${wanted:-it is about to be stopped, removed or changed}; fi
    [ "$slurm_node" != "$slurm_controller" ] || settle_queue || return
    if is_anothers_drain; then
        lasting=$reason
    elif [ -n "$wanted" ]; then
        drain_node "$slurm_node" "$ours$wanted"
    else
        case $reason in "$ours"* | "$from_other"*) ask_slurm 5 scontrol update nodename="$slurm_node" state=resume ;; esac
    fi
}

# A job that was submitted after the last look would go with the controller. So while that is closed, Slurm takes none.
# But a closer that has seen jobs leaves the controller alone, so an old mark above a queue is that of one that died.
settle_queue() {
    list=$slurm_folder/closed-partitions refuses=
    if is_closed -mmin -1 || { is_closed && [ -z "$(ask_slurm 5 squeue -ah -o %i)" ]; }; then refuses=yes; fi
    [ -n "$refuses" ] || [ -f "$list" ] || return 0
    partitions=$(ask_slurm 5 sinfo -ah -o '%a %R') || return
    if [ -n "$refuses" ]; then
        printf '%s\n' "$partitions" | sed -n 's/^up //p' | tee -a "$list" | set_partitions drain
    else
        printf '%s\n' "$partitions" | sed -n 's/^drain //p' | grep -Fxf "$list" | set_partitions up && rm "$list"
    fi
}

set_partitions() {
    while read -r partition; do ask_slurm 5 scontrol update partitionname="$partition" state="$1" || return; done
}

hold() {
    if [ -n "$2" ]; then printf '%s\n' "$2" >"$slurm_folder/hold-$1"; else rm -f "$slurm_folder/hold-$1"; fi || return
    [ "$1" != health ] || is_judged=yes
    # If the controller is away, its first health check does this.
    settle || true
}

other() {
    is_judged=yes
    read_node "$1" && { is_anothers_drain || drain_node "$1" "$from_other$2"; }
}

# The controller's node is needed by every job. Another is needed by its own, and by any that it might yet run.
is_idle() {
    { settle && here=$(ask_slurm 60 squeue -ah -w "$slurm_node" -o %i) &&
        queue=$(ask_slurm 60 squeue -ah -o '%t %r'); } 2>/dev/null || { is_abandoned; return; }
    rm -f "$slurm_run/silent"
    # A job that came and went between two looks has still changed this.
    before=$(cat "$slurm_run/busy" 2>/dev/null)
    printf '%s\n' "$facts" | grep -o 'LastBusyTime=[^ ]*' >"$slurm_run/busy"
    [ -z "$here" ] && [ "$(cat "$slurm_run/busy")" = "$before" ] || return 1
    if [ "$slurm_node" = "$slurm_controller" ]; then
        [ -z "$queue" ]
    elif [ -z "$lasting" ]; then
        ! printf '%s\n' "$queue" | grep '^PD ' |
            grep -qivE 'held|DependencyNeverSatisfied|BadConstraints|Partition(Config|NodeLimit|TimeLimit)'
    fi
}

# A worker that runs no job loses none by going, so it waits only an hour. The controller's node may hold the queue.
is_abandoned() {
    if [ ! -e "$slurm_run/silent" ]; then
        echo "pulumi-fleet-idle: Slurm's controller on $slurm_controller does not answer, so this node counts as in use"
        : >"$slurm_run/silent"
    fi
    [ "$slurm_node" != "$slurm_controller" ] && [ -n "$(find "$slurm_run/silent" -mmin +60)" ] &&
        ! grep -qs '^slurmstepd: \[' "$sysroot"/proc/[0-9]*/cmdline
}

# Slurm marks the state of a node that does not respond with `*`.
is_last() {
    [ "$slurm_node" = "$slurm_controller" ] || return 0
    nodes=$(ask_slurm 60 sinfo -ahN -o '%N %t') &&
        ! printf '%s\n' "$nodes" | grep -v "^$slurm_node " | grep -q '[^*~]$'
}

sysroot=$PULUMI_FLEET_SYSROOT is_judged='' mark=''
umask 077
locate
in_slurm && mkdir -p "$slurm_run" && exec 5<"$slurm_run" && flock -w 20 5 || exit
[ -x "$slurm_folder/drain" ] || exit 0
"${@:-settle}"
