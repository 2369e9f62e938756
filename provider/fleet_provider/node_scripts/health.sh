# The health signals that a plain login can read. This is a part of the probe, and uses its helpers.

start_health() {
    show_ports &
    if has nvidia-smi; then show_gpu_signals & fi
    # Neither a dead file server nor a huge journal may hold up every probe for long.
    within_limit 10 start_host_signals &
}

start_host_signals() {
    show_space &
    has nvidia-smi || return 0
    show_xids &
    show_fabric_manager &
}

show_time() { say time "$(date +%s)"; }

# sift TAG PROGRAM COMMAND... is `ask` for a long output, which the awk program cuts down on the host.
sift() {
    tag=$1 program=$2
    shift 2
    with_exit_code "$@" |
        awk -v mark="$mark" "index(\$0, mark) == 1 { last = \$0; next } $program END { print last }" | relay
}

# Prints what `ask` has put in `reply`, by the line, so that no other tool's line lands inside one.
pass_on() {
    set -f
    IFS=$newline
    for line in $reply; do printf '%s\n' "$line"; done
    unset IFS
}

# A job's log goes below `base`, which may not exist yet, and its workdir into the home folder.
show_space() {
    folder=$base
    while [ ! -d "${folder:-/}" ]; do
        case $folder in */*) folder=${folder%/*} ;; *) folder= ;; esac
    done
    if [ -d "${HOME-}" ]; then set -- "$HOME"; fi
    set -- "${folder:-/}" "$@"
    # BusyBox has no --output.
    ask space df -k --output=itotal,iavail,source,size,used,avail,pcent,target "$@" ||
        ask space-only df -Pk "$@"
}

show_ports() {
    read -r seconds _ </proc/uptime
    for port in "$sysroot"/sys/class/infiniband/*/ports/*; do
        [ -d "$port" ] || continue
        device=${port%/ports/*}
        text="${device##*/}:${port##*/}|$seconds"
        for file in link_layer state phys_state rate counters/link_downed counters/symbol_error \
            counters/local_link_integrity_errors counters/excessive_buffer_overrun_errors; do
            read -r value <"$port/$file" || value=
            text="$text|$value"
        done
        say port "$text"
    done
}

show_gpu_signals() {
    fields=index,uuid,name,pci.bus_id,driver_version,mig.mode.current,clocks.max.sm,gpu_recovery_action
    fields=$fields,ecc.mode.current,ecc.errors.uncorrected.volatile.total
    fields=$fields,ecc.errors.uncorrected.aggregate.sram.thresholdExceeded
    fields=$fields,retired_pages.sbe,retired_pages.dbe,retired_pages.pending
    fields=$fields,pcie.link.width.current,pcie.link.width.max,fabric.state,fabric.status
    rows=remapped_rows.uncorrectable,remapped_rows.pending,remapped_rows.failure
    prefix=clocks_event_reasons.hw
    slowdowns=${prefix}_slowdown,${prefix}_thermal_slowdown,${prefix}_power_brake_slowdown
    prefix=clocks_throttle_reasons.hw
    former_slowdowns=${prefix}_slowdown,${prefix}_thermal_slowdown,${prefix}_power_brake_slowdown
    fields=$fields,$slowdowns,$rows,
    while :; do
        reply=$(ask signals nvidia-smi "--query-gpu=${fields%,}" --format=csv,noheader,nounits)
        drop_refused_field || break
    done
    say signals.fields "${fields%,}"
    pass_on
    # A tool that hung or found no card would do so again.
    case $reply in *", GPU-"*"$mark signals.exit "*) ;; *) return 0 ;; esac
    case $fields in *",$rows,"*) ;; *)
        say remapped.fields "gpu_uuid,$rows"
        ask remapped nvidia-smi "--query-remapped-rows=gpu_uuid,$rows" --format=csv,noheader,nounits
        ;;
    esac
    show_nvlinks
}

# One field that the driver does not know fails the whole query, and the error names it.
drop_refused_field() {
    case $reply in *'Field "'*'" is not a valid field'*) ;; *) return 1 ;; esac
    refused=${reply#*Field \"}
    refused=${refused%%\"*}
    case $fields in *",$refused,"*) ;; *) return 1 ;; esac
    # Each try can take seconds, so fields that can be had in another way are all changed at once.
    case $refused in
    clocks_event_*) refused=$slowdowns former=$former_slowdowns, ;;
    remapped_rows.*) refused=$rows former= ;;
    *) former= ;;
    esac
    fields=${fields%%,"$refused",*},$former${fields#*,"$refused",}
}

# shellcheck disable=SC2016 # These are awk programs.
show_nvlinks() {
    reply=$(sift nvlink '
        /^GPU [0-9]+:/ { gpu = $2 + 0; up[gpu] += 0; next }
        /Link [0-9]+: *[0-9.]+ GB/ { up[gpu]++; any = 1; next }
        /Link [0-9]+: *<inactive>/ { down[gpu]++; next }
        NF { print }
        END { for (gpu in up) print "links", gpu, up[gpu], down[gpu] + 0; if (any) print "in use" }
    ' nvidia-smi nvlink -s)
    pass_on
    case $reply in *"$mark nvlink in use"*) ;; *) return 0 ;; esac
    sift nvlink-errors '
        /^GPU [0-9]+:/ { gpu = $2 + 0; next }
        /(Errors|failed events): *[1-9]/ { sub(/^[ \t]*(Link [0-9]+:)? */, ""); print "count", gpu, $0 }
    ' nvidia-smi nvlink -e
}

# Both tools show this boot alone. journalctl shows nothing, and succeeds, if the login may not read the log.
# shellcheck disable=SC2016 # This is an awk program.
show_xids() {
    xids='
        /^\[ *[0-9]|kernel: / { lines++ }
        match($0, /NVRM: Xid \([^)]*\): [0-9]+/) && !seen[substr($0, RSTART, RLENGTH)]++ { print substr($0, RSTART) }
        END { if (!lines) last = mark " 1" }
    '
    { has dmesg && sift xid "$xids" dmesg; } || { has journalctl && sift xid "$xids" journalctl -k -b -q --no-pager; }
}

show_fabric_manager() {
    set -- "$sysroot"/proc/driver/nvidia-nvswitch/devices/*
    [ -e "$1" ] || return 0
    say nvswitch
    # The kernel cuts the name of its process short.
    if read -r pid <"$sysroot/run/nvidia-fabricmanager/nv-fabricmanager.pid" &&
        read -r name <"$sysroot/proc/$pid/comm" && [ "$name" = nv-fabricmanage ]; then
        say fabric-manager active
        return
    fi
    # A container has a systemd of its own, which knows nothing of the machine's services.
    if [ -e "$sysroot/run/systemd/container" ]; then
        say in-container
    elif has systemctl && ask fabric-manager systemctl is-active nvidia-fabricmanager; then
        return
    fi
    # It may have been started by hand, or in a container.
    if grep -qsx nv-fabricmanage "$sysroot"/proc/[0-9]*/comm; then say fabric-manager active; fi
}
