#!/bin/sh
# One listing is the guest's own: its open SSH sessions, each below a process as OpenSSH would have it.
[ "$*" = '-eww -o pid= -o ppid= -o args=' ] || { command -p ps "$@"; exit; }
echo '1 0 /sbin/init'
echo '2 1 sshd: /usr/sbin/sshd -D [listener] 0 of 10-100 startups'
for session in "$FLEET_SANDBOX_GUEST"/sessions/*; do
    { read -r login command <"$session"; } 2>/dev/null || continue
    pid=${session##*/}
    echo "9$pid 2 sshd: $login"
    echo "$pid 9$pid $command"
done
