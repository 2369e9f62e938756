# Reads and writes the files that show every login the work on a host. Anyone may have written them.
#   $shared/leases/JOB/lease     "1 BLOCKS-IN-ALL ,BLOCK,BLOCK, PORT USER"; without it, the whole node is held
#   $shared/leases/JOB/starting  until the command starts
#   $shared/leases/JOB/name      "PERSON/NAME", if the job has a name
#   $shared/leases/JOB/released  once the job has outlived its fleet
#   $shared/leases/closing-NAME  while the node is about to be stopped, ended or released: see closing.sh
#   $shared/leases/closing-slurm while the node is in our Slurm: see slurm_work.sh
#   $shared/jobs/JOB             a line of JSON, then "started TIME [DETAILS]" and "ended TIME OUTCOME [CODE] [CAUSE]"
#   $shared/cordon               a line of JSON
#   $shared/set-up               on a cloud node whose `setup` has succeeded

say_bounded() { printf '%s %s %.3000s\n' "$mark" "$1" "$2"; }

first_line() {
    line=
    is_plain_file "$1" && read -r line <"$1"
} 2>/dev/null

is_cordoned() { [ -e "$shared/cordon" ] || [ -h "$shared/cordon" ]; }

show_holds() {
    enter "$shared" || return 0
    if [ -d set-up ]; then say set-up; fi
    if is_cordoned; then
        first_line cordon
        say_bounded cordon "$line"
    fi
    enter "$shared/leases" || return 0
    for name in *; do
        is_locked "$name" || continue
        first_line "$name/lease" || is_locked "$name" || continue
        if [ -e "$name/starting" ]; then say_bounded starting "$name"; fi
        say_bounded lease "$name $line"
    done
}

show_jobs() {
    if enter "$shared/jobs"; then
        for name in *; do show_record "$name"; done
    fi
    enter "$shared/leases" || return 0
    for name in *; do show_holder "$name"; done
}

show_job() {
    show_record "$1"
    show_holder "$1"
}

# A job writes its end before it lets its lease go. So only a record read after that can show it lost.
show_record() {
    enter "$shared/jobs" && read_record "$1" || return 0
    case $events in *ended*) ;; *)
        if is_locked "$shared/leases/$1"; then
            events="$events;alive"
        else
            read_record "$1" || return 0
            events="$events;seen $(date -r "./$1" +%s) $(grep -s '^btime ' "${PULUMI_FLEET_SYSROOT-}/proc/stat")"
        fi
        ;;
    esac
    # This is all that is left of a record that was emptied while its job ran.
    case $fields in ended\ *) return 0 ;; esac
    say_bounded job "$1 $events $fields"
}

# A lease shows a job whose record has been damaged or removed.
show_holder() {
    if first_line "$shared/jobs/$1"; then
        case $line in '{"format":'*'}') return 0 ;; esac
    fi
    is_locked "$shared/leases/$1" && [ ! -e "$shared/leases/$1/starting" ] || return 0
    first_line "$shared/leases/$1/lease" || return 0
    # shellcheck disable=SC2012 # POSIX find cannot print an owner.
    say_bounded holder "$1 $(ls -ld -- "$shared/leases/$1" | awk '{ print $3 }') $line"
}

read_record() {
    is_plain_file "$1" && { read -r fields && { read -r first; read -r second; true; }; } <"$1" || return 1
    events="$first;$second"
} 2>/dev/null

# Enters a folder in $shared that every login can write in, making it if need be.
make_shared() {
    make_base
    # A release may remove these folders at any moment while they are empty.
    for attempt in 1 2 3 4 5; do
        (umask 0; mkdir -- "$shared"; enter "$shared" && mkdir "${1:-.}") 2>/dev/null
        if enter "$shared${1:+/$1}" && [ -w . ]; then return 0; fi
    done
    fail "cannot write in $shared${1:+/$1}. It must be a folder, not a link, that every login can write in"
}

put_cordon() {
    make_shared ""
    # A full disk still takes an empty file, which is a cordon without its reason.
    { { (umask 022 && printf '%s\n' "$cordon" >"tmp-$mark") || { ! is_cordoned && is_plain_file "tmp-$mark"; }; } &&
        rm_unless_plain cordon && mv -f "tmp-$mark" cordon; } || {
        rm -f "tmp-$mark"
        fail "cannot write $shared/cordon"
    }
}

remove_cordon() {
    enter "$shared" || return 0
    rm -rf cordon || fail "cannot remove $shared/cordon"
}

# Leases are made and cleared by one script at a time: the one that has their folder locked, as file 4.
lock_leases() { exec 4<. && flock 4; }

close_node() {
    (is_ours && make_shared leases && lock_leases && hold_closed "$closer" "$lapse") >/dev/null 2>&1
    # Without the mark, nothing keeps Slurm off the node.
    if in_slurm && (is_ours) && ! is_locked "$shared/leases/closing-$closer"; then
        say slurm-untold "cannot write in $shared/leases"
    fi
    tell_slurm
}

# Removes the closing mark named $1. Without a name, it removes every mark but the idle watcher's and Slurm's.
reopen_node() {
    # shellcheck disable=SC2086 # Without a name, this is a glob.
    (enter "$shared/leases" && lock_leases && rmdir closing-${1:-[0-9a-f]*})
} 2>/dev/null

clear_dead_leases() {
    for name in *; do
        if [ -e "$name" ] && ! is_locked "$name"; then rm -rf "./$name"; fi
    done
}

# Removes old job records, and this login's logs of them. It keeps the newest $1, and those of live jobs.
forget_jobs() {
    if enter "$shared/jobs"; then
        # shellcheck disable=SC2012 # POSIX find cannot sort by time.
        ls -t | tail -n "+$(($1 + 1))" | while IFS= read -r name; do
            is_locked "$shared/leases/$name" || rm -rf "./$name"
        done
    fi
    enter_private && enter "$private/jobs" || return 0
    for name in *; do
        [ -e "$shared/jobs/$name" ] || is_locked "$name" || rm -rf "./$name"
    done
}

# A job that is still alive keeps its files, so that the host's next fleet sees it and can cancel it.
clear_ledger() {
    [ -z "$uncordon" ] || remove_cordon
    if enter "$shared/leases" && lock_leases; then
        clear_dead_leases
        for name in *; do
            case $name in closing-*) ;; *) (enter "$PWD/$name" && mkdir released) ;; esac
        done
    fi
    forget_jobs 0
    if enter_private; then rmdir jobs && cd / && rmdir -- "$private"; fi
    if enter "$shared"; then rmdir jobs leases; fi
    exec 4<&-
} 2>/dev/null
