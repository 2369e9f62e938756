# Runs a command as part of a job: in its folder, with its variables, and in its container if it has one.
# It is given the job's private folder, a mode, and for `visit` the command. The modes are:
#   job       the job's command, started by the supervisor
#   terminal  the job's command, in an SSH session. The job ends with it.
#   visit     another command, or a shell, in an SSH session. It ends with the job.
# With the job's data before it, this script holds secrets. So it has no name, and the supervisor keeps it open.

run_as_job() {
    here=$1 mode=$2
    shift 2
    exec 4<&-
    cd -- "$here" && IFS= read -r job_folder <folder || exit
    private=${here%/*/*}
    lease=${private%user-*}shared/leases/$job
    join_tree
    raise_limits
    find_engine
    has_terminal=$([ ! -t 0 ] || echo yes)
    case $mode in
    job)
        echo "session $$" >&8
        exec 8>&-
        run_command "$@"
        ;;
    terminal) [ -p terminal ] && exec 5>terminal || exit ;;
    visit) exec 5>/dev/null ;;
    esac
    # The login's tmux server would run commands outside the job. If the job started it, it would end others' work.
    export TMUX_TMPDIR="$here"
    unset TMUX
    # We stay to pass on the exit code. Our end also hangs up on a shell, which ignores SIGTERM.
    trap : INT QUIT
    (exec 5>&- && run_command "$@")
    code=$?
    echo "$code" >&5
    exit "$code"
}

# shellcheck disable=SC3045 # dash, bash and BusyBox have these options.
raise_limits() {
    ulimit -Sn "$(ulimit -Hn)"
    ulimit -l unlimited || ulimit -Sl "$(ulimit -Hl)"
} 2>/dev/null

run_command() {
    if [ -n "$starts_at_home" ]; then cd || exit; else cd -- "$job_folder" || exit; fi
    if [ $# -eq 0 ] && [ -n "$runtime" ]; then
        set -- /bin/sh -c 'command -v bash >/dev/null && exec bash; exec sh'
    fi
    [ $# -gt 0 ] || set -- "${SHELL:-/bin/sh}"
    if [ -z "$runtime" ]; then
        # From here on we use no variable, since the job's may have the same names.
        set_job_env
        exec "$@"
    elif [ "$mode" = visit ]; then
        enter_container "$@"
    else
        start_container "$@"
    fi
}
