# Installs the distribution's packages as root, and waits until `deadline` for another installation to end.

has_time() { [ "$(date +%s)" -lt "$deadline" ]; }

# apt waits only for one of its locks.
install_packages() {
    if ! command -v apt-get >/dev/null; then dnf install -y -q "$@"; return; fi
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    until said=$(apt-get update -q 2>&1; apt-get install -y -q --no-install-recommends -o DPkg::Lock::Timeout=10 "$@" 2>&1); do
        case $said in *"Could not get lock"*) has_time && sleep 2 && continue ;; esac
        printf '%s\n' "$said" | tail -n 3
        return 1
    done
} 8>&-
