# One rank's supervisor: it holds the lease, runs the command, and records how that ended.
# It runs in the job's private folder, in a session of its own, and is given these open files:
#   6 that folder, locked, which shows that we live     8 the pipe on which every event arrives
#   7 the job's record                                  9 the lease, locked. The command inherits it.
# Once the command starts, file 4 is its runner, and the file `started` holds our process id.

shared=$1 job=$2 port=$3 patience=$4 grace=$5 login_umask=$6 ranks=$7 rank=$8 folder_kind=$9
job_dir=${10} time_limit=${11}
lease=$shared/leases/$job

supervise() {
    IFS= read -r job_folder <folder
    read_stamp
    start_link
    aside tick
    state=reserved silence=0 session='' stopping=''
    while read -r event detail <&8; do
        case $state.$event in
        *.renew) silence=0 ;;
        reserved.tick) if is_silent_for 2; then conclude abandoned; fi ;;
        reserved.stop) withdraw ;;
        reserved.start) start_command "$detail" ;;
        running.session) session=$detail ;;
        running.stop) stopping=${stopping:-$detail} ;;
        running.exit) conclude "exited $detail$(memory_verdict "$detail")" ;;
        running.tick)
            # Without this, a long job's files would age out of /var/tmp.
            touch -c log folder runtime started /proc/self/fd/7 /proc/self/fd/9 /proc/self/fd/9/lease
            kills_before=$kills kills=$(memory_kills)
            # sshd takes hours to notice that a laptop was closed.
            if [ -p terminal ] && is_silent_for 5; then stopping='cancelled hangup'; fi
            ;;
        esac
        # Until the command has a session of its own, we cannot tell its processes from ours.
        if [ -n "$stopping" ] && [ -n "$session" ]; then conclude "$stopping"; fi
    done
}

# Runs a function in the background, with none of our locks. What it prints are events.
aside() { (exec >&8 4<&- 5>&- 6<&- 7>&- 9<&- && "$@") & }

tick() { while sleep "$patience" && kill -0 $$; do echo tick; done; }

after() { sleep "$1" && echo "$2"; }

is_silent_for() { [ "$((silence += 1))" -ge "$1" ]; }

memory_kills() { grep '^oom_kill ' "${PULUMI_FLEET_SYSROOT-}/proc/vmstat"; }

# A SIGKILL was the kernel's if that has killed for memory within the last tick or two.
memory_verdict() { [ "$1" != 137 ] || [ "$(memory_kills)" = "$kills_before" ] || echo ' memory'; }

# The file `link` gets "ok", or the reason why the other ranks will not hear of our end.
start_link() {
    if [ "$ranks" -eq 1 ]; then
        exec 5>/dev/null
        return
    fi
    # shellcheck disable=SC2016 # The inner shell expands these.
    setsid sh -c 'python3 -I link.py "$1"; [ -s link ] || echo "it has no working python3" >link' sh "$port" \
        <outcome >&8 6<&- 7>&- 9<&- &
    exec 5>outcome
}

# $1 is what the record is to say of the rank's folder and cards.
start_command() {
    state=running silence=0 kills=$(memory_kills)
    kills_before=$kills
    exec 4<run
    echo "started $(date +%s) $1" >&7
    rm -f run /proc/self/fd/9/starting
    echo $$ >run-pid && mv run-pid started || : >started
    [ -z "$time_limit" ] || aside after "$time_limit" 'stop exited 124 time_limit'
    aside keep_tending
    if [ -p terminal ]; then
        session=none
        (exec 4<&- 5>&- 6<&- 7>&- && await_terminal >&8) &
        return
    fi
    (
        exec 5>&- 6<&- 7>&-
        umask "$login_umask"
        # shellcheck disable=SC2016 # The inner shell expands these.
        detach sh -c '(exec setsid sh /proc/self/fd/4 "$PWD" job >>log 2>&1); echo "exit $?" >&8'
    )
}

# The command runs in the user's SSH session, which holds the pipe open and writes the exit code to it.
await_terminal() { if read -r code <terminal; then echo "exit $code"; else echo 'stop cancelled hangup'; fi; }

keep_tending() { while kill -0 $$; do tend_folder; sleep "$patience"; done; }

# The job's folder may be on a mount that hangs, so we never touch it ourselves.
close_folder() {
    leave_folder "$state"
    echo closed
}

is_closed_within() {
    aside after "$1" late
    while read -r event detail <&8; do
        case $event in closed) return 0 ;; late) return 1 ;; esac
    done
}

conclude() {
    # Write in a subshell, because the link may be gone and a broken pipe would end us.
    (echo "$1" >&5)
    [ "$state" != running ] || end_job "$session"
    aside close_folder
    is_closed_within 5
    is_late=$?
    echo "ended $(date +%s) $1" >&7
    # The lease keeps the node from being stopped while a long log is copied.
    [ "$is_late" = 0 ] || is_closed_within 300
    # With no fleet on the host, nobody could read our files, and nobody else would remove them.
    if [ -d "$lease/released" ] && [ ! -e "$shared/claim" ]; then
        remove_files
        let_go
        rmdir -- "${folder%/*}" "${folder%/*/*}" "$shared/jobs" "$shared/leases" "$shared"
    else
        let_go
    fi
    leave
}

# Nothing has run, so nothing is kept.
withdraw() {
    aside close_folder
    is_closed_within 300
    remove_files
    let_go
    leave
}

remove_files() {
    enter "$shared/jobs" && rm -f "./$job"
    rm -rf -- "$folder"
}

let_go() {
    enter "$folder" && rm -f run run-* events outcome terminal link.py link.json supervisor.sh
    flock -u 9
    enter "$shared/leases" && rm -rf "./$job"
}

# Kills our own process group, which is ourselves and what we run aside.
leave() { kill -s KILL 0; }

folder=$PWD
supervise
