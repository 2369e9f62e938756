# Ends all that a job started. A process is the job's if it has `lease` in its environment or open as
# file 9, is in the command's session, or is the child of such a process or shares a session with one.

# $1 is the command's session. This returns only when no process is left.
end_tree() {
    members=
    find_members "$1"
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
find_members() {
    marked=$(LC_ALL=C grep -lsF "PULUMI_FLEET_LEASE=$lease" /proc/[0-9]*/environ)
    for file in /proc/[0-9]*/fd/9; do
        if [ "$file" -ef "$lease" ]; then marked="$marked $file"; fi
    done
    # shellcheck disable=SC2086,SC2116 # The echo joins the lines, as awk takes no newline in an argument.
    members=$(LC_ALL=C grep -as '' /proc/[0-9]*/stat |
        LC_ALL=C awk "$family" self=$$ job_session="$1" marked="$(echo $marked)" known=" $members ")
}

# shellcheck disable=SC2016 # This is an awk program.
family='
{
    split($0, path, "/")
    pid = path[3]
    # The name comes in brackets, and may hold anything.
    if (!sub(/.*\) /, "") || NF < 20 || ($1 == "Z" && $18 < 2)) next
    parent[pid] = $2; session[pid] = $4; word[pid] = pid ":" $20
}
END {
    if (job_session != "") sessions[job_session]
    do {
        grew = 0
        for (pid in word) {
            if (pid in member || session[pid] == session[self]) continue
            if (index(marked, "/proc/" pid "/") || index(known, " " word[pid] " ") ||
                parent[pid] in member || session[pid] in sessions) {
                member[pid]; sessions[session[pid]]; grew = 1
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
