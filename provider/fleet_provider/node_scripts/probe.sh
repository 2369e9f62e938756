# Reports the hardware and the work on a host. Nothing here writes a file.
# Tools that can hang run side by side and report line by line, so the rest arrives without them.

probe() {
    cd / || return
    export LC_ALL=C
    PATH=$PATH:/usr/sbin:/sbin
    say cpus "$(getconf _NPROCESSORS_ONLN || nproc)"
    read -r line </proc/meminfo && say memory "$line"
    show_addresses
    (show_rdma /sys/class/infiniband)
    start disk df -Pk /
    start docker docker ps --filter label=pulumi-fleet --format '{{.Label "pulumi-fleet"}}\t{{.Names}}'
    start_nvidia
    start_amd
    say asked
    wait
} 2>/dev/null

has() { command -v "$1" >/dev/null; }

show_addresses() {
    if text=$(ip -o -4 addr show); then
        printf '%s\n' "$text" | say_lines ip
    else
        ifconfig | say_lines ifconfig
    fi
}

show_rdma() {
    for port in "$1"/*/ports/*; do
        read -r state <"$port/state" || continue
        read -r layer <"$port/link_layer" || layer=Unknown
        device=${port%/ports/*}
        say rdma "${device##*/} $layer $state"
        case $state in *" ACTIVE") describe_port ;; esac
    done
}

describe_port() {
    read -r rate <"$port/rate" && say rdma-rate "${device##*/} $rate"
    if cd -P "$device/device/driver"; then say rdma-driver "${device##*/} ${PWD##*/}"; fi
    [ "$layer" = Ethernet ] || return 0
    # The table has hundreds of entries, and fills from the start.
    for index in 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do
        read -r kind <"$port/gid_attrs/types/$index" && read -r gid <"$port/gids/$index" &&
            say rdma-gid "${device##*/} $index $gid $kind"
    done
}

start_nvidia() {
    has nvidia-smi || return 0
    say nvidia.start
    ask_nvidia nvidia --query-gpu=index,uuid,name,memory.total,memory.used,utilization.gpu &
    say nvidia-apps.start
    ask_nvidia nvidia-apps --query-compute-apps=gpu_uuid,pid,process_name,used_memory &
}

# One lost card (exit 15 or 255) can silence the report on all, so then each is asked alone.
ask_nvidia() {
    ask "$1" nvidia-smi "$2" --format=csv,noheader,nounits
    case $? in 15 | 255) ;; *) return 0 ;; esac
    for card in 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do
        say "$1.start"
        ask "$1" nvidia-smi "$2" --format=csv,noheader,nounits -i "$card"
        case $? in 0 | 15 | 255) ;; *) return 0 ;; esac
    done
}

start_amd() {
    PATH=$PATH:/opt/rocm/bin
    if has amd-smi; then
        start amd amd-smi static --asic --vram --json
        start amd-metric amd-smi metric --usage --mem-usage --json
        start amd-apps amd-smi process --json
    else
        start rocm rocm-smi --showproductname --showuse --showmeminfo vram --csv
        start rocm-apps rocm-smi --showpids --json
    fi
}

# start TAG COMMAND... runs a tool in the background. A hung tool shows as a start with no exit.
start() {
    has "$2" || return 0
    say "$1.start"
    ask "$@" &
}

ask() {
    tag=$1
    shift
    within_limit "$@" | relay
}

# The time limit is a `sleep` that the command cuts short by ending.
within_limit() {
    sleep "$limit" >/dev/null &
    timer=$!
    (
        "$@" 2>&1 &
        tool=$!
        trap 'kill -9 "$tool"; exit' TERM
        wait "$tool"
        code=$?
        kill -9 "$timer"
        printf '\n%s %s\n' "$mark" "$code"
    ) &
    runner=$!
    if wait "$timer"; then kill "$runner"; fi
}

# Lines stay under the size that a pipe writes in one piece. A flood is cut off, and counts as no answer.
relay() {
    size=0
    while IFS=" " read -r line; do
        case $line in "$mark "*)
            say "$tag.exit" "${line#* }"
            return "${line#* }"
            ;;
        esac
        size=$((size + ${#line} + 30))
        [ "$size" -lt 250000 ] || return 1
        printf '%s %s %.3900s\n' "$mark" "$tag" "$line"
    done
    return 1
}
