# Run as root. Makes systemd keep a watcher running, now and after every boot.

# FOLDER SETTINGS <WATCHER: empty settings remove the watcher. An unchanged one keeps its idle timer.
install_watcher() {
    folder=$1 unit=pulumi-fleet-idle.service
    if [ -z "$2" ]; then
        [ -d "$folder" ] || return 0
        systemctl disable --now "$unit" || ! systemctl is-active --quiet "$unit" || return
        rm -rf "$folder"
        return
    fi
    script=$(printf '%s\n' "$2" && cat)
    if [ "$(cat "$folder/watch.sh" 2>/dev/null)" = "$script" ] && systemctl is-active --quiet "$unit"; then
        return 0
    fi
    for tool in systemctl awk flock setsid ps timeout $(case $3 in *curl*) echo curl ;; esac); do
        command -v "$tool" >/dev/null || { echo "the image lacks $tool" >&2; return 1; }
    done
    umask 022
    mkdir -p "$folder" && printf '%s\n' "$script" >"$folder/new" && mv "$folder/new" "$folder/watch.sh" &&
        printf '%s\n' '[Unit]' 'Description=Stops or ends this node when it is idle' \
            '[Service]' "ExecStart=/bin/sh \"$folder/watch.sh\"" 'Restart=always' 'RestartSec=30' \
            'StandardOutput=journal+console' '[Install]' 'WantedBy=multi-user.target' >"$folder/$unit" &&
        systemctl enable --quiet "$folder/$unit" && systemctl restart "$unit" &&
        systemctl is-active --quiet "$unit"
}
