# Starts and stops `job` through its supervisor, and reads its log. The job's folder belongs to this login.

pauses=0
pause() { if [ "$((pauses += 1))" -le 4 ]; then sleep 0.01; else sleep 0.05; fi 2>/dev/null || sleep 1; }

enter_job() { enter_private && enter "$private/jobs/$job"; }

has_supervisor() { enter_job && is_locked "$PWD"; }

# Sends the supervisor an event.
tell() { has_supervisor && [ -p events ] && append events "$1"; }

# A pipe is opened for reading too, so that opening it never blocks.
append() { if [ -p "$1" ]; then echo "$2" 1<>"$1"; else echo "$2" >>"$1"; fi; }

fail_lapsed() { fail "the lease of job $job was cancelled, or lapsed, before the job could start"; }

renew_lease() { tell renew || fail_lapsed; }

start_job() {
    if has_supervisor && [ ! -e started ]; then
        { printf '%s\n' "$runner" >"run-$mark" && mv -f "run-$mark" run; } || fail "cannot write in $PWD"
        tell "start $details"
        while [ ! -e started ] && is_locked "$PWD"; do pause; done
    fi
    enter_job && [ -e started ] || fail_lapsed
    show_job "$job"
}

# Prints what a session needs to join the job: the path of its runner, and its private folder.
show_entrance() {
    if has_supervisor && [ -e started ]; then
        first_line started
        if [ -z "$line" ]; then fail "job $job was started by an older release, and cannot be entered"; fi
        say entrance "/proc/$line/fd/4"
        say entrance "$PWD"
    elif is_locked "$shared/leases/$job" && ! enter_job; then
        fail "job $job runs as another login. Name that with --user"
    else
        fail "job $job is not running"
    fi
}

stop_job() {
    lease=$shared/leases/$job
    if [ "$uid" = 0 ] && is_locked "$lease"; then act_for_owner; fi
    if tell "stop $outcome"; then
        await_end
    elif ! is_locked "$lease"; then
        return 0
    elif enter_job; then
        stop_unsupervised
    else
        say foreign
    fi
}

# Root may end any login's job. That login could put a link in place of a file that we write, so we follow none.
act_for_owner() {
    # shellcheck disable=SC2012 # POSIX find cannot print an owner.
    uid=$(ls -ldn -- "$lease" | awk '{ print $3 }')
    private=${private%-*}-$uid
    # shellcheck disable=SC2317,SC2329 # This replaces the function above.
    [ "$uid" = 0 ] || append() {
        echo "$2" | dd of="$1" oflag=append,nofollow,nonblock conv=notrunc,nocreat 2>/dev/null
    }
}

# Processes stuck in a driver can outlast any signal. Their job then shows as alive, which it is.
await_end() {
    deadline=$(($(date +%s) + grace + 20))
    while has_supervisor && [ "$(date +%s)" -lt "$deadline" ]; do pause; done
}

stop_unsupervised() {
    read_stamp
    end_job ""
    enter "$shared/jobs" && is_plain_file "$job" && append "$job" "ended $(date +%s) $outcome"
    enter "$shared/leases" && rm -rf "./$job"
}

show_log() { enter_job && show_file log; }

# Prints the log $1 from `offset`, or its last `last_lines` lines. It uses base64, since a log may hold any bytes.
show_file() {
    is_plain_file "$1" && [ -r "$1" ] || return 0
    if [ -n "$last_lines" ]; then
        for attempt in 1 2 3 4 5; do
            size=$(wc -c <"$1")
            offset=$((size - $(tail -n "$last_lines" "$1" | wc -c)))
            if [ "$(wc -c <"$1")" = "$size" ]; then break; fi
        done
        [ "$offset" -ge 0 ] || offset=0
    fi
    say offset "$offset"
    tail -c "+$((offset + 1))" "$1" | head -c "$most" | base64 | sed "s/^/$mark log /"
}
