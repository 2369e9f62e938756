#!/bin/sh
read -r _ interface <"$FLEET_SANDBOX_GUEST/identity"
words=
for argument; do
    case $argument in
        -o | -oneline) oneline=1 ;;
        -4) only_ipv4=1 ;;
        a | addr | address) words="$words addr" ;;
        show | up) ;;
        *) words="$words $argument" ;;
    esac
done
case $oneline$words in
    '1 addr') ;;
    '1 addr scope global') only_global=1 ;;
    *) echo "ip: the sandbox models only: ip -o [-4] addr [show] [scope global]" >&2; exit 1 ;;
esac
show() { printf '%s\\       valid_lft forever preferred_lft forever\n' "$1"; }
[ "$only_global" ] || show "1: lo    inet 127.0.0.1/8 scope host lo"
[ "$only_global$only_ipv4" ] || show "1: lo    inet6 ::1/128 scope host "
show "2: eth0    inet $interface scope global eth0"
show "3: docker0    inet 172.17.0.1/16 brd 172.17.255.255 scope global docker0"
