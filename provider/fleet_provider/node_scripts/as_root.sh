# Runs `script` as root, with these arguments. It goes on stdin, which keeps it out of sudo's log.
run_as_root() {
    set -- sh -s -- "$@"
    if [ "$(id -un)" != root ]; then
        sudo -n true 2>/dev/null || { say no-sudo && return; }
        set -- sudo -n "$@"
    fi
    # The whole answer is read first, so that a lost connection cuts no step short.
    said=$(printf '%s\n' "$script" | "$@" 2>&1)
    printf '%s\n' "$said" | say_lines said
}
