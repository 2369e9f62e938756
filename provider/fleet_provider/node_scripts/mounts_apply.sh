# Makes a node's mounts match a list, as root. Given: fleet, login, patience, may_install, job_dir, `program`, which is
# the text that a boot needs, and `wanted FUNCTION`, which calls it with each KEY and DEFINITION, outer mounts first.
# A key changes with anything that needs a new mount.

problem() { printf 'problem %s\n' "$1" && failed=yes; }

# VERB FUNCTION ARGUMENT... runs a step for `path`, and reports its failure.
step() {
    verb=$1
    shift
    said=$("$@" 2>&1) || problem "cannot $verb $path: $(printf %s "$said" | tr -s '\n\t ' ' ')"
}

has_systemd() { systemctl show-environment >/dev/null 2>&1; }

# Sets `packages` to the ones that an entry lacks.
find_lacking() {
    packages=
    case $kind,$type in
    bucket,*) has rclone || packages=rclone && { has fusermount3 || has fusermount || packages="$packages fuse3"; } ;;
    local,*) has mdadm || packages=mdadm ;;
    *,nfs | *,nfs4) [ -x "$sysroot/sbin/mount.nfs" ] || if has apt-get; then packages=nfs-common; else packages=nfs-utils; fi ;;
    *,cifs | *,smb3) [ -x "$sysroot/sbin/mount.cifs" ] || packages=cifs-utils ;;
    esac
    packages=${packages# }
}

check_entry() {
    eval "$2"
    keys="$keys $1 "
    find_lacking
    if [ -n "$packages" ] && [ -n "$may_install" ] && { has apt-get || has dnf; }; then
        lacking="$lacking $packages"
    elif [ -n "$packages" ]; then
        problem "cannot mount $path: the host lacks its client. Install $packages there"
    fi
    [ -z "$parent" ] || return 0
    # What lies under a mount of ours shows only once that has gone.
    for entry in "$folder"/*/; do
        [ -f "$entry/path" ] || continue
        case $path/ in "$(cat "$entry/path")"/*) return ;; esac
    done
    step mount check_folder
}

check() {
    failed='' keys='' lacking=''
    wanted check_entry
    for tool in flock timeout awk; do has "$tool" || problem "cannot mount anything: the host lacks $tool"; done
    has_systemd || [ -d "$sysroot/etc/cron.d" ] ||
        echo "warning mounts will not come back after a reboot, as there is neither systemd nor cron"
    [ -z "$failed" ]
}

# Lists the keys to remove, inner mounts first. A host has one fleet, so an earlier one's mounts go too.
# But a fleet that is leaving may have lost the host already, and takes only its own. `fleet` may then be a pattern.
unwanted() {
    for file in "$folder"/*/path; do
        key=${file%/*} && key=${key##*/}
        case $keys in *" $key "*) continue ;; esac
        [ -f "$file" ] || continue
        if [ -n "$keys" ] || grep -qx "$fleet" "${file%/*}/fleet"; then echo "$(wc -c <"$file") $key"; fi
    done | sort -rn | cut -d' ' -f2
}

check_removal() {
    load "$1"
    if is_mounted; then check_unused; fi
    [ "$kind" != bucket ] || drain "$1" $((deadline - $(date +%s))) ||
        refuse "$(count_unsent) of its files are not uploaded yet. They are in $cache/vfs, and $cache/log may say why. Try again, or delete $cache to give them up"
}

remove_entry() {
    lock "$1"
    if is_mounted; then unmount; fi
    if [ -f "$entry/$unit.service" ]; then systemctl disable --quiet --now "$unit.service"; fi
    # A program may have written a file since the check. It is then kept.
    [ "$(count_unsent)" = 0 ] || refuse "some files were not uploaded. They are in $cache/vfs"
    restore_folder
    rm -rf "$sysroot/etc/cron.d/$unit" "$cache" "$entry"
}

each_unwanted() {
    for key in $(unwanted); do
        IFS= read -r path <"$folder/$key/path"
        [ -n "$failed" ] || step unmount "$1" "$key"
    done
}

# A new entry appears whole, or not at all.
write_entry() {
    draft=$entry
    if [ ! -d "$entry" ]; then
        draft=$folder/.new
        rm -rf "$draft" && mkdir "$draft" && echo "$kind $mode" >"$draft/traits" || exit
        printf '%s\n' "$path" >"$draft/path" || exit
    fi
    echo "$fleet" >"$draft/fleet" && umask 077 && exec 9>>"$draft/definition" && flock 9 &&
        printf '%s\n' "$1" "login='$login'" >"$draft/definition" && { [ -d "$entry" ] || mv "$draft" "$entry"; }
}

add_entry() {
    entry=$folder/$1
    eval "$2"
    step mount write_entry "$2"
    [ -d "$entry" ] || return 0
    step mount bring_up "$1"
    [ ! -f "$entry/device" ] || echo "formatted $source"
}

bring_up() {
    until try_mount "$1"; do
        if [ $? != 75 ] || [ -n "$failed" ] || ! has_time; then
            load "$1" && run_at_boot "$1"
            refuse "$(cat "$entry/error")"
        fi
        sleep 1
    done
    load "$1" && run_at_boot "$1" || exit
    if is_mounted; then return; fi
    rm -f "$cache/log"
    if has_systemd; then
        systemctl restart "$unit.service" 8>&- || exit
    else
        setsid /bin/sh "$folder.sh" keep "$1" </dev/null >/dev/null 2>&1 8>&- &
    fi
    end=$(($(date +%s) + 120))
    until is_mounted; do
        if grep -qs 'Fatal error\|^Error: ' "$cache/log" || [ "$(date +%s)" -ge "$end" ]; then
            refuse "rclone did not mount it: $(grep -s 'Fatal error\|^Error: ' "$cache/log" | tail -n 1)"
        fi
        sleep 0.1
    done
}

# It waits for fstab's network mounts, as one that came later could hide ours.
# At a shutdown, a bucket's unit stops after the logins and before its mount and the network, so uploads can end.
run_at_boot() {
    if ! has_systemd; then
        [ ! -d "$sysroot/etc/cron.d" ] || echo "@reboot root /bin/sh '$folder.sh' keep $1" >"$sysroot/etc/cron.d/$unit"
        return
    fi
    if [ -f "$entry/$unit.service" ] && systemctl is-enabled --quiet "$unit.service"; then return; fi
    {
        printf '%s\n' '[Unit]' 'Description=A mount of pulumi-fleet' 'After=network.target nss-lookup.target remote-fs.target'
        [ "$kind" != bucket ] || printf '%s\n' 'Before=systemd-user-sessions.service' \
            "After=$(systemd-escape -p --suffix=mount "${target:-$path}" 2>/dev/null)"
        printf '%s\n' '[Service]' "ExecStart=/bin/sh \"$folder.sh\" keep $1" 'RemainAfterExit=yes' 'Restart=on-failure' 'RestartSec=10'
        [ "$kind" != bucket ] || printf '%s\n' "ExecStop=-/bin/sh \"$folder.sh\" drain $1 600" 'TimeoutStopSec=660'
        printf '%s\n' '[Install]' 'WantedBy=multi-user.target'
    } >"$entry/$unit.service" && systemctl enable --quiet "$entry/$unit.service"
}

# shellcheck disable=SC2016 # For the script that is written.
install_program() {
    printf '%s\n' 'sysroot=${0%/etc/*}' "$program" '"$@"' >"$folder/new" && mv "$folder/new" "$folder.sh"
}

watch_sizes() {
    rules=$sysroot/etc/udev/rules.d/90-pulumi-fleet.rules
    if ! grep -qs '^volume ' "$folder"/*/traits; then
        rm -f "$rules"
    elif runner=$(command -v systemd-run); then
        mkdir -p "${rules%/*}" && printf '%s"%s"\n' 'ACTION=="change", SUBSYSTEM=="block", ENV{RESIZE}=="1", RUN+=' \
            "$runner --no-block /bin/sh '$folder.sh' grow_all" >"$rules"
    fi
}

# The top of a share or of a restored volume is often root's, where no login could make it.
make_job_dir() {
    [ -z "$job_dir" ] || [ -e "$sysroot$job_dir" ] || { mkdir -p "$sysroot$job_dir" && chmod 1777 "$sysroot$job_dir"; }
} 2>/dev/null

# Nothing is changed before every check has passed.
apply() {
    deadline=$(($(date +%s) + patience))
    check || return
    mkdir -p "$folder" && exec 8>>"$folder/apply.lock" && flock 8 && install_program || return
    each_unwanted check_removal
    path="the mounts' clients"
    # shellcheck disable=SC2086 # Names of packages.
    [ -n "$failed" ] || [ -z "$lacking" ] || step install install_packages $lacking
    each_unwanted remove_entry
    [ -n "$failed" ] || wanted add_entry
    [ -n "$failed" ] || make_job_dir
    watch_sizes
    set -- "$folder"/*/
    if [ ! -d "$1" ]; then
        rm -rf "$folder" "$folder.sh"
        rmdir "${folder%/*}" "$sysroot/var/cache/pulumi-fleet" 2>/dev/null
    fi
    [ -z "$failed" ]
}
