# Runs a cloud node's `setup` to its end once, in a process that outlives the connection.
# That process holds a lock on the folder `setup`. A restart frees it, and the next call starts the script again.

run_setup() {
    make_private
    mkdir -p setup || fail "cannot write in $private"
    launch_setup 9<setup
    flock -w "$limit" 9 9<setup || say running
    if [ -f setup/log ]; then last_lines | say_lines log; fi
    if [ -f setup/code ]; then say_lines code <setup/code; fi
    if is_stopping; then say stopping; fi
    # This mark keeps a launcher that finds the node by its tags from using it before it is set up.
    if first_line setup/code && [ "$line" = 0 ]; then make_shared set-up; fi
}

# Prints only whole lines, since a part of a secret could not be masked. It drops the first, which may be cut.
last_lines() {
    { echo; tail -c 200001 setup/log; } | tail -c 200001 | tr '\r' '\n' | tail -n +2 | grep -av '^$' | tail -n 40
}

launch_setup() {
    command -v flock >/dev/null || fail "the image lacks flock"
    flock -n 9 && [ ! -s setup/code ] && ! is_stopping || return 0
    count_run setup || { say abandoned; return; }
    { printf '%s\n' "$script" >|setup/script && printf %s "$variables" >|setup/variables; } ||
        fail "cannot write the setup script in $private"
    set -- "$PWD/setup"
    [ "$uid" = 0 ] || set -- "$@" sudo -n
    detach=$(command -v setsid || echo nohup)
    "$detach" sh -c "$runner${newline}cd || cd /; run_script \"\$@\"" sh "$@" >/dev/null 2>&1 &
}
