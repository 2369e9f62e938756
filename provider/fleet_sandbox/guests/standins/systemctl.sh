#!/bin/sh
# A guest has no units: a change is logged and does nothing, and nothing is ever active.
printf '%s\n' "systemctl $*" >>"$FLEET_SANDBOX_GUEST/commands.log"
for argument; do
    case $argument in
        -*) ;;
        poweroff | halt | reboot) exec "$argument" ;;
        is-active | status) echo inactive; exit 3 ;;
        is-enabled) echo disabled; exit 1 ;;
        *) exit 0 ;;
    esac
done
