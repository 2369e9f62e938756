# Runs a cloud node's setup script once, in a process that outlives the connection.

# The runner that makes the folder `setup` runs the script. So a launch that is cut short blocks no later one.
# A #! line is read here, not by the kernel, because /var/tmp is often mounted noexec.
# shellcheck disable=SC2016 # The runner's shell expands these.
runner='
file=$PWD/$1
mkdir setup || exec rm -f "$file"
state=$PWD/setup
echo $$ >"$state/pid"
exec >"$state/log" 2>&1
IFS= read -r line <"$file"
case $line in
"#!"*)
    read -r program argument <<END
${line#??}
END
    set -- "$program" ${argument:+"$argument"}
    ;;
*) set -- "$(command -v bash || echo sh)" -e ;;
esac
[ "$(id -u)" = 0 ] || set -- sudo -n "$@"
(cd || cd /; umask 022; exec "$@" "$file")
echo $? >"$state/code.new"
rm -f "$file"
mv "$state/code.new" "$state/code"
'

run_setup() {
    make_private
    [ -d setup ] || launch_setup
    await_setup
    if [ -f setup/log ]; then last_lines | say_lines log; fi
    if [ -f setup/code ]; then say_lines code <setup/code; fi
    # This mark keeps a launcher that finds the node by its tags from using it before it is set up.
    if first_line setup/code && [ "$line" = 0 ]; then make_shared set-up; fi
}

# Prints only whole lines, since a part of a secret could not be masked. It drops the first, which may be cut.
last_lines() {
    { echo; tail -c 200001 setup/log; } | tail -c 200001 | tr '\r' '\n' | tail -n +2 | grep -av '^$' | tail -n 40
}

launch_setup() {
    printf '%s\n' "$script" >"script-$mark" || fail "cannot write the setup script in $private"
    detach=$(command -v setsid || echo nohup)
    "$detach" sh -c "$runner" sh "script-$mark" >/dev/null 2>&1 &
}

await_setup() {
    sleep "$limit" >/dev/null 2>&1 &
    timer=$!
    while [ ! -f setup/code ] && kill -0 "$timer"; do
        if read -r pid <setup/pid && ! kill -0 "$pid"; then
            say interrupted
            break
        fi
        sleep 0.1 || sleep 1
    done
    kill -9 "$timer"
} 2>/dev/null
