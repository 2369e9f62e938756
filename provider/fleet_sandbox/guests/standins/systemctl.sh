#!/bin/sh
# A unit is known once it has been enabled by its path. For any other, a change is logged and does nothing.
case $* in "is-active nvidia-fabricmanager" | "is-active nvidia-fabricmanager.service")
    read -r faults <"$FLEET_SANDBOX_GUEST/health-faults"
    case $faults in *fabric-manager-stopped*) echo failed; exit 3 ;; esac
    if [ -d "$FLEET_SANDBOX_GUEST/root/proc/driver/nvidia-nvswitch" ]; then echo active; exit; fi
    ;;
esac
printf '%s\n' "systemctl $*" >>"$FLEET_SANDBOX_GUEST/commands.log"
[ ! -e "$FLEET_SANDBOX_GUEST/no-systemd" ] || { echo "System has not been booted with systemd." >&2; exit 1; }
verb= unit= now= quiet=
for argument; do
    case $argument in
        --now) now=1 ;;
        -q | --quiet) quiet=1 ;;
        -*) ;;
        *) if [ "$verb" ]; then unit=$argument; else verb=$argument; fi ;;
    esac
done
name=${unit##*/}
link=$FLEET_SANDBOX_GUEST/units/${name%.service}.service

# The mark in its environment tells our process from a stranger that has its number by now.
is_active() {
    { read -r pid <"$link.pid" && grep -qzxF "FLEET_SANDBOX_UNIT=$link" "/proc/$pid/environ"; } 2>/dev/null
}

stop() {
    if is_active; then kill -9 "-$pid"; fi
    rm -f "$link.pid"
}

start() {
    [ -e "$link" ] && ! is_active || return 0
    output=/dev/null
    if grep -q '^StandardOutput=.*console' "$link"; then output=$FLEET_SANDBOX_GUEST/console; fi
    FLEET_SANDBOX_UNIT=$link setsid sh -c 'echo $$ >"$0.pid"; cd /; eval "exec $1"' \
        "$link" "$(sed -n 's/^ExecStart=//p' "$link")" </dev/null >>"$output" 2>&1 &
    until is_active || ! kill -0 $! 2>/dev/null; do sleep 0.01; done
}

answer() {
    [ "$quiet" ] || echo "$1"
    exit "$2"
}

case $verb in
    poweroff | halt | reboot) exec "$verb" ;;
    enable)
        case $unit in /*)
            grep -q '^WantedBy=multi-user.target$' "$unit" || exit
            mkdir -p "${link%/*}" && ln -sf "$unit" "$link"
            ;;
        esac
        if [ "$now" ]; then start; fi
        ;;
    disable)
        if [ "$now" ]; then stop; fi
        rm -f "$link"
        ;;
    start) start ;;
    stop) stop ;;
    restart) stop && start ;;
    is-active | status) if is_active; then answer active 0; else answer inactive 3; fi ;;
    is-system-running) if [ -e "$FLEET_SANDBOX_GUEST/stopping" ]; then answer stopping 1; else answer running 0; fi ;;
    is-enabled) if [ -e "$link" ]; then answer enabled 0; else answer disabled 1; fi ;;
esac
