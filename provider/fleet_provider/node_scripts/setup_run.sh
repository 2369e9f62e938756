# Runs `setup`, whether it came over SSH or in the user data. Its folder holds `script` and `variables`,
# and gets `log`, a `run-N` for each time that it was started, and in the end its exit `code`.

is_stopping() { [ "$(systemctl is-system-running 2>/dev/null)" = stopping ]; }

# FOLDER: fails once restarts have used up the runs, and says so in the log.
count_run() {
    for run in 1 2 3 4; do mkdir "$1/run-$run" 2>/dev/null && return; done
    printf '\n%s\n' "It was cut short $run times. If it restarts the node, have it skip that step on its next run." >>"$1/log"
    return 1
}

# Variables are read after sudo, which would drop them, and are in no command line, which others could see.
# Root's own PATH stays at the end, so that a PATH that is meant for jobs hides no system tool.
# shellcheck disable=SC2016 # The inner shell expands these.
with_variables='set -- "$PATH" "$@"; . "$0"; [ "$PATH" = "$1" ] || PATH=$PATH:$1; shift; umask 022; exec "$@"'

# FOLDER [sudo -n]. A #! line is read here, not by the kernel, because /var is often mounted noexec.
run_script() {
    state=$1
    shift
    set -- "$@" sh -c "$with_variables" "$state/variables"
    IFS= read -r line <"$state/script"
    case $line in
    "#!"*)
        read -r program argument <<END
${line#??}
END
        set -- "$@" "$program" ${argument:+"$argument"}
        ;;
    *) set -- "$@" "$(command -v bash || echo sh)" -e ;;
    esac
    # `apt-get update` and dpkg cannot be told to wait for their locks.
    for pause in 1 4 15 30 60 120 180 240 ''; do
        "$@" "$state/script" </dev/null >"$state/log" 2>&1 9<&-
        code=$?
        if [ "$code" = 0 ] || [ -z "$pause" ]; then break; fi
        tail -n 5 "$state/log" | grep -aqE '^E: Could not get lock|^dpkg: error: .* locked by' || break
        sleep "$pause"
    done
    # A shutdown stops the services that the script uses, so this failure says nothing about it.
    if [ "$code" != 0 ] && is_stopping; then return; fi
    echo "$code" >"$state/code.new" && mv "$state/code.new" "$state/code"
    rm -f "$state/script" "$state/variables"
}
