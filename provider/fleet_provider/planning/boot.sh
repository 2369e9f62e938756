# Run once by cloud-init, as root, on a node that we will not log in to. $1 is `setup`, in base64.
# $2 installs the idle watcher, last, so that a long `setup` is not taken for idleness.
# It reports on the console, which anyone with read rights can see, so output goes there only on failure.
installer=$2
work=$(mktemp -d) || exit 1
printf %s "$1" | base64 -d >"$work/setup"
chmod 700 "$work/setup"
case $(head -c 2 "$work/setup") in
'#!') set -- ;;
*) set -- "$(command -v bash || command -v sh)" -e ;;
esac
"$@" "$work/setup" </dev/null >"$work/log" 2>&1 && sh -c "$installer" </dev/null >"$work/log" 2>&1
code=$?
if [ "$code" -ne 0 ]; then
    tail -n 20 "$work/log" | cut -c 1-300 | awk '{ print "pulumi-fleet-setup: " $0 }'
fi
rm -rf "$work"
echo "pulumi-fleet-boot: setup=$code gpus=$(timeout 120 nvidia-smi -L 2>/dev/null | grep -c '^GPU [0-9]') end"
