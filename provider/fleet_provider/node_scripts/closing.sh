# Closes a node to new jobs just before it is stopped, ended or released.
# The mark is a lease on the whole node, made under the lock that every lease is made under. So a job either
# has its lease by then, and the look that follows shows it, or is refused.
# Like any lease it ends with the node's processes. It also lapses, in case its maker has died.

# Makes a folder here that every login may change, and enters it. It fails for a link, which root must not follow.
step_into() { (umask 0 && mkdir -p "$1") && cd -P "./$1" && [ "$PWD" = "$OLDPWD/$1" ]; }

# hold_closed NAME SECONDS. Call it in the folder of leases, with that folder locked.
# It may fail, as on a full disk, but then no job can make a lease either.
hold_closed() (
    is_locked "closing-$1" && exit
    rm -f "closing-$1"
    step_into "closing-$1" && exec 9<. && flock 9 || exit
    # shellcheck disable=SC2016 # The inner shell expands these.
    setsid sh -c 'left=$2
        while [ -d "$1" ] && [ $((left -= 1)) -gt 0 ]; do sleep 1; done
        rmdir "../${1##*/}"' sh "$PWD" "$2" 4<&- &
) >/dev/null 2>&1
