# Runs `script`, a whole script of ours, as root if sudo allows that. Its answer becomes this script's.
# It goes on stdin, which keeps it out of sudo's log, and its answer is read whole, so a lost connection cuts no step short.
run_with_sudo() {
    set -- env PULUMI_FLEET_SYSROOT="${PULUMI_FLEET_SYSROOT-}" PULUMI_FLEET_HOST_DIR="${PULUMI_FLEET_HOST_DIR-}"
    if [ "$uid" = 0 ]; then
        set -- "$@" as_root=yes
    elif sudo -n true 2>/dev/null; then
        set -- sudo -n "$@" as_root=yes
    fi
    say login "$(id -un) (uid $uid)"
    said=$(printf '%s' "$script" | "$@" sh -s)
    printf '%s\n' "$said" | sed "s/^$inner_mark /$mark /"
    exit
}
