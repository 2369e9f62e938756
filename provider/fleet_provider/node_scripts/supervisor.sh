# One rank's supervisor: it holds the lease, runs the command, and records how that ended.
# It runs in the job's private folder, in a session of its own, and is given these open files:
#   6 that folder, locked, which shows that we live     8 the pipe on which every event arrives
#   7 the job's record                                  9 the lease, locked. The command inherits it.

shared=$1 job=$2 port=$3 patience=$4 grace=$5 login_umask=$6 ranks=$7
lease=$shared/leases/$job

supervise() {
    start_link
    (while sleep "$patience" && kill -0 $$; do echo tick; done) >&8 5>&- 6<&- 7>&- 9<&- &
    state=reserved heard=yes session='' stopping=''
    while read -r event detail <&8; do
        case $state.$event in
        reserved.renew) heard=yes ;;
        reserved.tick) if [ -n "$heard" ]; then heard=; else conclude abandoned; fi ;;
        reserved.stop) withdraw ;;
        reserved.start) start_command ;;
        running.session) session=$detail ;;
        running.stop) stopping=${stopping:-$detail} ;;
        running.exit) conclude "exited $detail" ;;
        # Without this, a long job's files would age out of /var/tmp.
        running.tick) touch -c log /proc/self/fd/7 /proc/self/fd/9 /proc/self/fd/9/lease ;;
        esac
        # Until the command has a session of its own, we cannot tell its processes from ours.
        if [ -n "$stopping" ] && [ -n "$session" ]; then conclude "$stopping"; fi
    done
}

# The file `link` gets "ok", or the reason why the other ranks will not hear of our end.
start_link() {
    if [ "$ranks" -eq 1 ]; then
        echo ok >./link
        exec 5>/dev/null
        return
    fi
    # shellcheck disable=SC2016 # The inner shell expands these.
    setsid sh -c 'python3 -I link.py "$1"; [ -s link ] || echo "it has no working python3" >link' sh "$port" \
        <outcome >&8 6<&- 7>&- 9<&- &
    exec 5>outcome
}

start_command() {
    state=running
    echo "started $(date +%s)" >&7
    rm -f /proc/self/fd/9/starting
    : >started
    (
        exec 5>&- 6<&- 7>&-
        umask "$login_umask"
        (export PULUMI_FLEET_LEASE="$lease" && exec setsid sh run >>log 2>&1)
        echo "exit $?" >&8
    ) &
}

conclude() {
    # Write in a subshell, because the link may be gone and a broken pipe would end us.
    (echo "$1" >&5)
    if [ "$state" = running ]; then end_tree "$session"; else remove_workdir; fi
    echo "ended $(date +%s) $1" >&7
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
    remove_workdir
    remove_files
    let_go
    leave
}

remove_workdir() { if read -r copy <workdir; then rm -rf -- "$copy"; fi; }

remove_files() {
    enter "$shared/jobs" && rm -f "./$job"
    rm -rf -- "$folder"
}

let_go() {
    enter "$folder" && rm -f run run-* events outcome link.py link.json supervisor.sh
    flock -u 9
    enter "$shared/leases" && rm -rf "./$job"
}

# Kills our own process group, which is the ticker and ourselves.
leave() { kill -s KILL 0; }

folder=$PWD
supervise
