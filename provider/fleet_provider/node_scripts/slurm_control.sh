# Runs, stops and removes Slurm's daemons, as root. It stays on the node as $folder/control. Also in $folder:
#   cluster     the id of the cluster that has taken the node
#   member      "CLUSTER-ID NODE controller|worker CONTROLLER CLUSTER-NAME", from before slurmd first starts
#   state       on the controller, a link to the state's folder
#   good/       the last files that Slurm accepted
#   was/        what lay where we put a file

sysroot=${PULUMI_FLEET_SYSROOT-}
folder=$sysroot/etc/pulumi-fleet/slurm etc=$sysroot/etc/slurm units=$sysroot/etc/systemd/system
run=$sysroot/run/pulumi-fleet-slurm logs=$sysroot/var/log/pulumi-fleet-slurm spool=$sysroot/var/spool/pulumi-fleet-slurm
logind=$sysroot/etc/systemd/logind.conf.d daemons='munged slurmctld slurmd'
export LC_ALL=C PATH="$sysroot/usr/local/sbin:$sysroot/usr/local/bin:$sysroot/usr/sbin:$sysroot/usr/bin:$PATH"

has_systemd() { [ -d "$sysroot/run/systemd/system" ]; }

# We run a munged of our own, with its own key and socket, and so never touch the machine's.
unit_of() { if [ "$1" = munged ]; then echo pulumi-fleet-munge.service; else echo "$1.service"; fi; }

# The shell that waits to become the daemon has the daemon's name among its arguments.
is_running() { read -r pid <"$run/$1.started" && grep -qs "$1" "/proc/$pid/cmdline"; } 2>/dev/null

# On the bare folder beneath a mount, a controller would forget every job. After another took over, it would run them again.
has_state() { in_slurm && grep -qsx "$slurm_node" "$folder/state/controller/$(cat "$folder/cluster")"; }

reload_logind() { ! has_systemd || systemctl kill --signal=HUP systemd-logind.service 2>/dev/null; }

# Becomes the daemon.
run_daemon() {
    umask 022
    cd / && mkdir -p "$run" "$logs" "$spool/node" && echo $$ >"$run/$1.started" || exit
    unset LC_ALL
    export SLURM_CONF="$etc/slurm.conf"
    case $1 in
    munged)
        exec munged --foreground --num-threads=10 --key-file="$folder/munge.key" --socket="$run/munge.socket" \
            --pid-file="$run/munged.pid" --seed-file="$spool/munged.seed"
        ;;
    slurmctld)
        has_state || echo "error: waiting for $(readlink "$folder/state"), which is not mounted or has another controller"
        until has_state; do sleep 2; done
        exec slurmctld -D
        ;;
    slurmd)
        # A Slurm that was built to look elsewhere for its files looks here next.
        mkdir -p "$sysroot/run/slurm" && ln -sfnT "$etc" "$sysroot/run/slurm/conf"
        # cloud-init may have written /etc/hosts anew. NVIDIA's device files are made at their first use.
        write_hosts <"$folder/hosts"
        if grep -q /dev/nvidia "$etc/gres.conf"; then timeout -s KILL 30 nvidia-smi -L >/dev/null 2>&1; fi
        in_slurm && exec slurmd -D -N "$slurm_node"
        ;;
    esac
}

# For its first 80 s a controller takes its jobs for alive, whatever their nodes report, and it asks again only after
# half an hour. So a node that has booted, and is said to have jobs, registers once more. The health check calls this.
register_again() {
    [ ! -e "$run/registered" ] && in_slurm || return 0
    if ! read -r first 2>/dev/null <"$run/first-check"; then
        listed=$(SLURM_CONF=$etc/slurm.conf timeout 5 squeue -ah -t running -w "$slurm_node" -o %i) || return 0
        if [ -n "$listed" ]; then date +%s >"$run/first-check"; else : >"$run/registered"; fi
    elif [ "$(date +%s)" -gt $((first + 90)) ] && is_running slurmd; then
        : >"$run/registered" && kill -s HUP "$pid"
    fi
}

start_daemon() {
    if has_systemd; then
        systemctl restart "$(unit_of "$1")"
    else
        setsid "$folder/control" run_daemon "$1" </dev/null >"$logs/$1.out" 2>&1 8>&- &
    fi
}

# Running jobs outlive each of the daemons.
stop_daemon() {
    if has_systemd; then
        systemctl stop "$(unit_of "$1")" 2>/dev/null
    elif is_running "$1"; then
        kill "$pid"
        end=$(($(date +%s) + 90))
        while is_running "$1"; do
            [ "$(date +%s)" -lt "$end" ] || kill -9 "$pid"
            sleep 0.1
        done
    fi
    rm -f "$run/$1.started"
}

# Makes the lines on stdin our only ones in /etc/hosts. In a container that is a mount, and cannot be replaced.
write_hosts() {
    file=$(readlink -f "$sysroot/etc/hosts") tag='# pulumi-fleet slurm'
    cp -p "$file" "$file.slurm" && { awk "!/$tag\$/" "$file" && sed "s/\$/ $tag/"; } >"$file.slurm" &&
        { cmp -s "$file.slurm" "$file" || mv -f "$file.slurm" "$file" 2>/dev/null || cat "$file.slurm" >"$file"; }
    rm -f "$file.slurm"
}

kill_family() {
    kill -s STOP "$1" || return 0
    grep -lx "PPid:.$1" /proc/[0-9]*/status | while IFS=/ read -r _ _ child _; do kill_family "$child"; done
    kill -9 "$1"
} 2>/dev/null

# The controller may be gone, so this does not ask it. A step is ours if its root has our folder.
end_jobs() {
    in_slurm || return 0
    pids=$(SLURM_CONF=$etc/slurm.conf SLURMD_NODENAME=$slurm_node timeout 20 scontrol listpids | awk '$1 + 0 > 1 { print $1 }')
    grep -lx slurmstepd "$sysroot"/proc/[0-9]*/comm | sed 's,/comm$,,' | while read -r step; do
        # shellcheck disable=SC3013 # POSIX lacks -ef, but dash, bash and BusyBox have it.
        if [ "$step/root$spool" -ef "$spool" ]; then kill_family "${step##*/}"; fi
    done
    for pid in $pids; do kill_family "$pid"; done
} 2>/dev/null

# A controller that is not told, or a later one with its state, would take the jobs to be running still.
give_back_jobs() (
    in_slurm && export SLURM_CONF="$etc/slurm.conf" || exit 0
    for job in $(timeout 5 squeue -ah -t running,suspended -w "$slurm_node" -o %i); do
        timeout 5 scontrol requeue "$job" || timeout 5 scancel "$job"
    done
) 2>/dev/null

# `cluster` goes last, so that a removal that was cut short can be run again.
remove_slurm() {
    give_back_jobs
    for daemon in slurmd slurmctld munged; do
        [ -f "$folder/member" ] || break
        stop_daemon "$daemon"
        [ "$daemon" != slurmd ] || end_jobs
    done
    (leave_slurm)
    write_hosts </dev/null
    for note in "$folder"/was/*.path; do
        { read -r file <"$note" && rm -f "$file"; } || continue
        if [ -e "${note%.path}" ] || [ -h "${note%.path}" ]; then mv "${note%.path}" "$file"; fi
        rm "$note"
    done 2>/dev/null
    if has_systemd; then systemctl daemon-reload; fi
    reload_logind
    [ ! -e "$folder/made-logind" ] || rmdir "$logind" 2>/dev/null
    [ "$(readlink "$sysroot/run/slurm/conf")" != "$etc" ] || rm "$sysroot/run/slurm/conf"
    [ ! -e "$folder/made-etc" ] || rmdir "$etc" 2>/dev/null
    cd / && rm -rf "$run" "$logs" "$spool" &&
        find "$folder" -mindepth 1 -maxdepth 1 ! -name cluster -exec rm -rf {} + && rm -r "$folder" || return
    rmdir "${folder%/*}" "$sysroot/run/slurm" 2>/dev/null
    return 0
}
