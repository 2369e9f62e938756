#!/bin/sh
printf '%s\n' "shutdown $*" >>"$FLEET_SANDBOX_GUEST/commands.log"
scheduled=$FLEET_SANDBOX_GUEST/shutdown
verb=poweroff
minutes=1
for argument; do
    case $argument in
        -c) rm -f "$scheduled"; exit ;;
        -r | --reboot) verb=reboot ;;
        -h | -H | -P | --halt | --poweroff | --no-wall) ;;
        now) minutes=0; break ;;
        +[0-9]*) minutes=${argument#+}; break ;;
        *) echo "shutdown: the sandbox does not model $argument" >&2; exit 1 ;;
    esac
done
[ "$minutes" = 0 ] && exec "$verb"
echo $$ >"$scheduled"
(sleep $((minutes * 60)) && [ "$(cat "$scheduled")" = $$ ] && "$verb") </dev/null >/dev/null 2>&1 &
