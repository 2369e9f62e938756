# Run once by cloud-init, as root. $1 is `setup`, in base64. $2 installs the idle watcher.
# Others read the console. A cut line could not be masked.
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
    tr '\r' '\n' <"$work/log" | tail -n 20 | awk '/^[+]+ / && NF > 2 { $0 = $1 " " $2 " [secret]" }
/^[+]+ [^ ]*=/ { sub(/=.*/, "=[secret]") }
length > 300 { $0 = "(a long line)" }
NF { print "pulumi-fleet-setup: " $0 }'
fi
rm -rf "$work"
echo "pulumi-fleet-boot: setup=$code gpus=$(timeout 120 nvidia-smi -L 2>/dev/null | grep -c '^GPU [0-9]') end"
