# Starts and stops `job` through its supervisor, and reads its log. The job's folder belongs to this login.

pause() { sleep 0.05 2>/dev/null || sleep 1; }

enter_job() { enter_private && enter "$private/jobs/$job"; }

has_supervisor() { enter_job && is_locked "$PWD"; }

# Sends the supervisor an event. The pipe is opened for reading too, so that opening it never blocks.
tell() { has_supervisor && [ -p events ] && echo "$1" 1<>events; }

fail_lapsed() { fail "the lease of job $job was cancelled, or lapsed, before the job could start"; }

renew_lease() { tell renew || fail_lapsed; }

# The archive arrives as file 3, once we have said that we are reading.
unpack_workdir() {
    has_supervisor || fail_lapsed
    folder=$HOME/$workdir
    printf '%s\n' "$folder" >|workdir
    rm -rf -- "$folder"
    umask "$login_umask"
    { mkdir -p -- "${folder%/*}" && mkdir -m 700 -- "$folder" && cd -- "$folder"; } || fail "cannot make $folder"
    say reading
    said=$(tar -xzof - 2>&1 <&3) || fail "cannot unpack the workdir in $folder: ${said%%"$newline"*}"
}

start_job() {
    if has_supervisor && [ ! -e started ]; then
        { printf '%s\n' "$runner" >"run-$mark" && mv -f "run-$mark" run; } || fail "cannot write in $PWD"
        tell start
        while [ ! -e started ] && is_locked "$PWD"; do pause; done
    fi
    enter_job && [ -e started ] || fail_lapsed
}

stop_job() {
    lease=$shared/leases/$job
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

# Processes stuck in a driver can outlast any signal. Their job then shows as alive, which it is.
await_end() {
    deadline=$(($(date +%s) + grace + 5))
    while has_supervisor && [ "$(date +%s)" -lt "$deadline" ]; do pause; done
}

stop_unsupervised() {
    end_tree ""
    enter "$shared/jobs" && is_plain_file "$job" && echo "ended $(date +%s) $outcome" >>"$job"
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
