# Closes a node to new jobs just before it is stopped, ended or released.
# The mark is a lease on the whole node, made under the lock that every lease is made under. So a job either
# has its lease by then, and the look that follows shows it, or is refused.
# Like any lease it ends with the node's processes. It also lapses, in case its maker has died.

# NAME SECONDS, in the locked folder of leases. Whatever stops this, such as a full disk, stops a job's lease too.
hold_closed() {
    is_locked "closing-$1" && return
    (umask 0 && mkdir -p "closing-$1") && exec 9<"closing-$1/." && flock 9 || return
    # shellcheck disable=SC2016 # The inner shell expands these.
    setsid sh -c 'cd /; left=$2
        while [ -d "$1" ] && [ $((left -= 1)) -gt 0 ]; do sleep 1; done
        rmdir "$1"' sh "$PWD/closing-$1" "$2" 4<&- &
} >/dev/null 2>&1
