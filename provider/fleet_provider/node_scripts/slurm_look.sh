# Reports what decides whether and how a node can run Slurm. Nothing here writes a file, or needs root.

# Jobs' owners must find Slurm's commands too, so only the usual folders count.
is_installed() {
    for bin in local/sbin local/bin sbin bin; do
        if [ -x "$sysroot/usr/$bin/$1" ]; then return 0; fi
    done
    return 1
}

# Sets `lacking` to the programs that the node lacks, and `packages` to theirs. Succeeds if we can install those.
find_lacking() {
    lacking='' packages=''
    for pair in slurmd:slurmd slurmctld:slurmctld scontrol:slurm-client munged:munge; do
        is_installed "${pair%:*}" || lacking="${lacking:+$lacking, }${pair%:*}" packages="$packages ${pair#*:}"
    done
    # A package would be of another version than the rest of a Slurm that was built by hand.
    case $packages in *slurm*) [ ! -e "$sysroot/usr/local/sbin/slurmd" ] || return 1 ;; esac
    grep -Eqs '^ID(_LIKE)?=.*(debian|ubuntu)' "$sysroot/etc/os-release" && is_installed apt-get
}

# Prints a sign of a Slurm that is configured or running. Its programs alone are none.
show_foreign() {
    for place in etc/slurm etc/slurm-llnl etc usr/etc usr/local/etc opt/slurm/etc run/slurm/conf; do
        if [ -e "$sysroot/$place/slurm.conf" ]; then echo "/$place/slurm.conf exists" && return; fi
    done
    # A package starts its daemon, which may then wait for a slurm.conf, with no socket but the journal's.
    grep -slx 'slurmd\|slurmctld' "$sysroot"/proc/[0-9]*/comm | while read -r comm; do
        grep -q conf-server "${comm%/*}/cmdline" || find "${comm%/*}/fd" -lname 'socket:*' ! -name '[012]' | grep -q . || continue
        sed 's/$/ is running/' "$comm" && break
    done 2>/dev/null
}

show_cgroup() {
    has_systemd && ! systemd-detect-virt --quiet --container || return 0
    if [ -f "$sysroot/sys/fs/cgroup/cgroup.controllers" ]; then
        # A Slurm that was built by hand may lack the plugin. One that is too old for it gets better advice.
        case $version in *" "2[01].* | "") ;; *)
            find "$sysroot"/usr/lib* "$sysroot"/usr/local/lib* -maxdepth 3 -name cgroup_v2.so | grep -q . || return 0
            ;;
        esac
        say cgroup v2
    elif [ -d "$sysroot/sys/fs/cgroup/devices" ] && [ -d "$sysroot/sys/fs/cgroup/freezer" ]; then
        say cgroup v1
    fi
}

show_hardware() {
    say hostname "$(uname -n | cut -d. -f1)"
    say cpus "$(getconf _NPROCESSORS_ONLN)"
    say memory "$(awk '$1 == "MemTotal:" { print $2 }' /proc/meminfo)"
    lscpu --parse=SOCKET,CORE | grep -v '^#' | say_lines cpu
    for file in "$sysroot"/dev/nvidia[0-9]*; do
        if [ -c "$file" ]; then say nvidia "${file#"$sysroot"}"; fi
    done
    for file in "$sysroot"/proc/driver/nvidia/gpus/*/information; do
        awk '/^GPU UUID:/ { id = $3 } /^Device Minor:/ { minor = $3 } END { print id, "/dev/nvidia" minor }' "$file"
    done | say_lines minor
    for file in "$sysroot"/dev/dri/renderD*; do
        if grep -qx 0x1002 "$sysroot/sys/class/drm/${file##*/}/device/vendor"; then say amd "${file#"$sysroot"}"; fi
    done
}

look_at_node() {
    [ -z "${as_root-}" ] || say root
    say holder "$(cat "$folder/cluster")"
    say foreign "$(show_foreign)"
    in_slurm || say rival "$(slurm_rival)"
    # shellcheck disable=SC1091 # This is the node's file.
    say system "$(. "$sysroot/etc/os-release" && echo "$ID $VERSION_ID")"
    if find_lacking; then say installable; fi
    say lacking "$lacking"
    version=
    if is_installed slurmd; then
        version=$(slurmd -V 2>&1 | head -n 1)
        say version "$version"
    elif is_installed apt-cache; then
        # Without these options, it would write its caches.
        say candidate "$(apt-cache -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= policy slurmd | grep Candidate:)"
    fi
    for daemon in $daemons; do
        if is_running "$daemon"; then say running "$daemon"; fi
    done
    has_systemd || [ -d "$sysroot/etc/cron.d" ] || say no-boot
    show_cgroup
    show_hardware
} 2>/dev/null

show_states() {
    said=$(ask_slurm 25 sinfo -ahN -o '%N %T %E' 2>&1) || refuse "Slurm's controller does not answer" "$said"
    printf '%s\n' "$said" | say_lines node
}

# PROBLEM [WORDS OF A TOOL]
refuse() {
    say refused "$1"
    printf '%s' "${2-}" | tail -n 8 | say_lines words
    finish
}
