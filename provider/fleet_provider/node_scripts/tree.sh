# Ends all that a job started. A process is the job's if it has `lease` in its environment or open as file 9,
# has the job's stamp, is in the command's session, or is the child of such a process or shares a session with one.
# A session that another's process leads does not count, as some SSH servers run all commands in their own.

stamp=

# The stamp is a number, carried as the limit on file locks. Linux ignores that limit and every child inherits it,
# so it stays with a daemon that has shed its parent, its session, its environment and its files.
read_stamp() {
    # shellcheck disable=SC2012 # POSIX find cannot print an inode.
    stamp=$(ls -id -- "$lease" | awk '{ print $1 }')
    stamp=${stamp:+$((0x$job * 1000000 + stamp % 1000000))}
} 2>/dev/null

# shellcheck disable=SC3045 # The limit is -x in bash, and -w in dash.
join_tree() {
    export PULUMI_FLEET_LEASE="$lease"
    read_stamp
    ulimit -Sx "$stamp" || ulimit -Sw "$stamp"
} 2>/dev/null

# Starts a program in a session of its own. With `&`, it and all that it starts would ignore SIGINT and SIGQUIT.
# The second setsid forks, because the first has made it the leader of a group.
detach() { setsid setsid "$@"; }

# $1 is the command's session. This returns only when no process is left.
end_tree() {
    members=
    until find_members "$1"; do sleep 1; done
    # A stopped process handles its signal only once it runs again.
    signal_members TERM
    signal_members CONT
    deadline=$(($(date +%s) + grace))
    nap=0.05
    while [ -n "$members" ]; do
        if [ "$(date +%s)" -gt "$deadline" ]; then signal_members KILL; fi
        sleep "$nap" || sleep 1
        nap=0.5
        find_members ""
    done
} 2>/dev/null

signal_members() {
    for member in $members; do kill -s "$1" "${member%:*}"; done
}

# Sets `members` to words of PID:START-TIME, by which the next search knows them whatever became of their parents.
# Parents come first, as a shell that outlived its child for an instant would write "Terminated" in the log.
# A search that fails changes nothing. Lists go to awk as input, as thousands of words do not fit in an argument.
find_members() {
    found=$({
        for member in $members; do echo "known $member"; done
        LC_ALL=C grep -lsF "PULUMI_FLEET_LEASE=$lease" /proc/[0-9]*/environ
        [ -z "$stamp" ] || LC_ALL=C grep -ls "^Max file locks  *$stamp " /proc/[0-9]*/limits
        for file in /proc/[0-9]*/fd/9; do
            if [ "$file" -ef "$lease" ]; then echo "$file"; fi
        done
        LC_ALL=C grep -as '' /proc/[0-9]*/stat
    } | LC_ALL=C awk "$family" self=$$ job_session="$1") && members=$found
}

# shellcheck disable=SC2016 # This is an awk program.
family='
$1 == "known" { known[$2]; next }
{
    split($0, path, "/")
    pid = path[3]
    if (path[4] !~ /^stat:/) { marked[pid]; next }
    # The name comes in brackets, and may hold anything.
    if (!sub(/.*\) /, "") || NF < 20 || ($1 == "Z" && $18 < 2)) next
    parent[pid] = $2; session[pid] = $4; word[pid] = pid ":" $20
}
END {
    if (!(self in word)) exit 1
    if (job_session != "") sessions[job_session]
    do {
        grew = 0
        for (pid in word) {
            if (pid in member || session[pid] == session[self]) continue
            if (pid in marked || word[pid] in known || parent[pid] in member || session[pid] in sessions) {
                member[pid]; grew = 1
                if (session[pid] == pid || !(session[pid] in word)) sessions[session[pid]]
            }
        }
    } while (grew)
    for (pid in member) list(pid)
}
function list(pid) {
    if (!(pid in member) || pid in listed) return
    listed[pid]
    list(parent[pid])
    printf "%s ", word[pid]
}'
