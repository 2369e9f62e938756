# Run by cloud-init at each boot, as root, until it has reported. Given: login, find_number, and setup_run.sh.
# Its folder holds `mounts`, `users`, `script`, which is `setup`, and `installer`, which installs the idle watcher. Each may be absent.

state=${0%/*/*}/pulumi-fleet
[ -f "$state/unreported" ] || exit 0
# cloud-init gives no HOME, and many installers need one.
export HOME="${HOME:-/root}"
umask 077

# shellcheck disable=SC2016 # The mounts' script is searched for this text.
make_mounts() {
    [ -f "$state/mounts" ] || return 0
    if [ -z "$NODE_RANK" ] && grep -qF '$NODE_RANK' "$state/mounts"; then
        echo "problem cannot choose its volumes: the metadata server did not tell its number" >"$state/said"
    elif NODE_RANK=$NODE_RANK sh "$state/mounts" "${0%/var/lib/cloud/*}" "$login" >"$state/said" 2>&1; then
        return 0
    fi
    failed mounts
}

make_users() {
    [ ! -f "$state/users" ] || sh "$state/users" "${0%/var/lib/cloud/*}" >"$state/said" 2>&1 || failed users
}

failed() {
    sed '/^formatted /d; /^finished$/d; s/^problem /It /' "$state/said" >"$state/log"
    is_stopping || printf '%s\n' "pulumi-fleet-boot: $1 failed" "pulumi-fleet-boot: $1 failed"
    return 1
}

set_up() {
    if [ -f "$state/script" ] && [ ! -s "$state/code" ]; then
        if [ -z "$NODE_RANK" ] && grep -q NODE_RANK "$state/script"; then
            echo "The metadata server did not tell this node's number, which NODE_RANK is to hold." >>"$state/log"
            return 1
        fi
        count_run "$state" || return
        echo "${NODE_RANK:+export NODE_RANK=$NODE_RANK}" >"$state/variables"
        run_script "$state"
        # If it ends with a restart, the node is ready only after that.
        if is_stopping; then exit 0; fi
    elif [ ! -s "$state/code" ]; then
        return 0
    fi
    read -r code <"$state/code" && return "$code"
}

NODE_RANK=
find_number 2>&1
make_mounts && make_users && set_up && { [ ! -f "$state/installer" ] || NODE_RANK=$NODE_RANK sh "$state/installer" </dev/null >"$state/log" 2>&1; }
code=$?
if [ "$code" -ne 0 ]; then
    if is_stopping; then exit 0; fi
    # Others read the console. A cut line could not be masked.
    tr '\r' '\n' <"$state/log" | tail -n 20 | awk '/^[+]+ / && NF > 2 { $0 = $1 " " $2 " [secret]" }
/^[+]+ [^ ]*=/ { sub(/=.*/, "=[secret]") }
length > 300 { $0 = "(a long line)" }
NF { print "pulumi-fleet-setup: " $0 }'
fi
line="pulumi-fleet-boot: setup=$code gpus=$(timeout 120 nvidia-smi -L 2>/dev/null | grep -c '^GPU [0-9]') end"
# Twice, because a kernel message can land in the middle of a line.
printf '%s\n' "$line" "$line"
rm -rf "$state"
