# Run by cloud-init at each boot, as root, until it has reported. Given: find_number, and setup_run.sh.
# Its folder holds `script`, which is `setup`, and `installer`, which installs the idle watcher. Either may be absent.

state=${0%/*/*}/pulumi-fleet
[ -f "$state/unreported" ] || exit 0
# cloud-init gives no HOME, and many installers need one.
export HOME="${HOME:-/root}"
umask 077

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
set_up && { [ ! -f "$state/installer" ] || NODE_RANK=$NODE_RANK sh "$state/installer" </dev/null >"$state/log" 2>&1; }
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
