# What the fleet asks of a node that is in our Slurm, and tells it. On any other host, this runs no program.

# ask_slurm SECONDS COMMAND...: a login's variables could hide jobs, or name another cluster.
ask_slurm() { env -i PATH="$PATH" PULUMI_FLEET_SYSROOT="${PULUMI_FLEET_SYSROOT-}" timeout -s KILL "$@"; }

# Runs slurm_drain.sh as root. What a login without sudo leaves undone, Slurm's next health check does.
tell_slurm() {
    in_slurm && [ -x "$slurm_folder/drain" ] || return 0
    set -- "$slurm_folder/drain" "$@"
    [ "$uid" = 0 ] || set -- sudo -n "$@"
    said=$("$@" 2>&1 4<&-) || { say slurm-untold "${said##*"$newline"}" && false; }
}

# This is a part of the probe.
start_slurm() {
    in_slurm || return 0
    say slurm-member "$slurm_node $slurm_controller"
    say slurm.start
    ask slurm show_slurm &
}

# The first question is cheap for the controller, so a short wait tells whether it answers at all.
show_slurm() {
    ask_slurm 3 scontrol -d show node "$slurm_node" &&
        ask_slurm "$limit" squeue -ah -w "$slurm_node" -o 'running %i %u' &&
        queue=$(ask_slurm "$limit" squeue -ah -o '%i %u %t %n') || return
    echo "queued $(printf %s "$queue" | grep -c .)"
    printf '%s\n' "$queue" | awk -v node="$slurm_node" '
        $3 == "PD" && (index("," $4 ",", "," node ",") || index($4, "[")) && !seen[$4]++' |
        while read -r id owner _ wanted; do
            if ask_slurm 3 scontrol show hostnames "$wanted" | grep -qx "$slurm_node"; then echo "waiting $id $owner"; fi
        done
}

# Prints why Slurm must not hand out this node's GPUs, if there is a reason. Only root sees every login's Ray.
slurm_rival() {
    for ray in "$base/$stem"user-*/ray-*; do
        if is_locked "$ray"; then echo "Ray runs on it" && return; fi
    done
    if any_lease_is_held "$shared"; then echo "a job of \`pulumi-fleet run\` runs on it"; fi
}

# Every release's launcher obeys this mark, also one that knows nothing of Slurm.
close_to_launcher() (
    # Any login can hold these locks, and must not hold up a drain by that.
    # shellcheck disable=SC2329 # The functions below call it.
    flock() { command flock -w 5 "$@"; }
    is_locked "$shared/leases/closing-slurm" || { make_shared leases && lock_leases && hold_closed slurm 2000000000; }
) 5<&-

# Run as root, once `in_slurm` holds and before slurmd starts. slurmd and sudo pass no variable on.
join_slurm() {
    in_slurm || fail "this node has not joined Slurm"
    {
        echo '#!/bin/sh'
        env -i PATH="$PATH" PULUMI_FLEET_SYSROOT="${PULUMI_FLEET_SYSROOT-}" \
            PULUMI_FLEET_HOST_DIR="${PULUMI_FLEET_HOST_DIR-}" /bin/sh -c 'cd / && export -p'
        printf '%s\n' "$drain_program"
    } >|"$slurm_folder/drain.new" || fail "cannot write in $slurm_folder"
    { chmod 755 "$slurm_folder/drain.new" && mv -f "$slurm_folder/drain.new" "$slurm_folder/drain"; } ||
        fail "cannot write in $slurm_folder"
    is_new=yes
    if is_locked "$shared/leases/closing-slurm"; then is_new=; fi
    close_to_launcher
    rival=$(slurm_rival)
    [ -n "$is_new" ] && [ -n "$rival" ] || return 0
    leave_slurm
    fail "Slurm cannot start, as $rival. End that first"
}

# Run as root, once slurmd has stopped.
leave_slurm() {
    in_slurm
    rm -f "$slurm_folder/drain"
    # A health check that is under way would close the node again.
    [ ! -d "$slurm_run" ] || flock -w 30 "$slurm_run" rm -rf "$slurm_run"
    # A host that has left its fleet still has the mark of the command that removes Slurm.
    for hold in "$slurm_folder"/hold-gone-*; do
        if [ -e "$hold" ] && [ ! -e "$shared/claim" ]; then reopen_node; fi
    done
    rm -f "$slurm_folder"/hold-* "$slurm_folder/closed-partitions"
    if enter "$shared/leases"; then rmdir closing-slurm; fi
    if [ ! -e "$shared/claim" ] && enter "$shared"; then rmdir leases && cd / && rmdir -- "$shared"; fi
    return 0
} 2>/dev/null

slurm_run=${PULUMI_FLEET_SYSROOT-}/run/pulumi-fleet-drain
