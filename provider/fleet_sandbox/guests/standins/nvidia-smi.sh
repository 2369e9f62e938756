#!/bin/sh
# A row of gpus: index, uuid, name, MiB, bus id, lost. Of gpu-processes: uuid, pid, name, MiB.
cd "$FLEET_SANDBOX_GUEST" || exit
if [ ! -s gpus ]; then
    echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    exit 9
fi
while [ -e nvidia-smi-hangs ]; do sleep 1; done
MODE=list FIELDS= FORMAT=
for argument; do
    case $argument in
        -L | --list-gpus) ;;
        --query-gpu=*) MODE=gpus FIELDS=${argument#*=} ;;
        --query-compute-apps=*) MODE=apps FIELDS=${argument#*=} ;;
        --format=*) FORMAT=,${argument#*=}, ;;
        *) echo "nvidia-smi: the sandbox does not model $argument" >&2; exit 2 ;;
    esac
done
case $MODE$FORMAT in
    list | *,csv,*) ;;
    *) echo '"--format=csv" goes with a query, and a query needs it.'; exit 2 ;;
esac
export MODE FIELDS FORMAT
exec awk -F '\t' '
function unit(name) { return name ~ /^utilization/ ? "%" : name ~ /memory/ ? "MiB" : "" }
function describe_gpu() {
    value["index"] = $1; value["uuid"] = value["gpu_uuid"] = $2; value["name"] = value["gpu_name"] = $3
    value["memory.total"] = $4; value["memory.used"] = used[$2] + 0; value["memory.free"] = $4 - used[$2]
    value["pci.bus_id"] = value["gpu_bus_id"] = $5; value["driver_version"] = "570.172.08"
    value["utilization.gpu"] = value["utilization.memory"] = busy[$2] ? 100 : 0
    value["temperature.gpu"] = busy[$2] ? 70 : 30; value["mig.mode.current"] = "Disabled"
}
function describe_app() {
    value["gpu_uuid"] = $1; value["pid"] = $2; value["process_name"] = value["name"] = $3
    value["used_memory"] = value["used_gpu_memory"] = $4
}
function row(heading,    n, cell, line) {
    for (n = 1; n <= count; n++) {
        cell = heading ? asked[n] : value[asked[n]]
        if (unit(asked[n]) != "" && heading) cell = cell " [" unit(asked[n]) "]"
        else if (unit(asked[n]) != "" && ENVIRON["FORMAT"] !~ /,nounits,/) cell = cell " " unit(asked[n])
        line = line (n > 1 ? ", " : "") cell
    }
    print line
}
BEGIN {
    mode = ENVIRON["MODE"]; count = split(ENVIRON["FIELDS"], asked, ",")
    if (mode == "apps") describe_app(); else describe_gpu()
    for (i = 1; i <= count; i++) if (!(asked[i] in value)) {
        print "Field \"" asked[i] "\" is not a valid field to query."
        status = 2; exit
    }
    if (mode != "list" && ENVIRON["FORMAT"] !~ /,noheader,/) row(1)
}
FILENAME == "gpu-processes" { used[$1] += $4; busy[$1] = 1; if (mode == "apps") { describe_app(); row(0) }; next }
$6 == 1 { print "Unable to determine the device handle for GPU" $1 ": " substr($5, 5) ": Unknown Error"; status = 15; next }
mode == "list" { print "GPU " $1 ": " $3 " (UUID: " $2 ")" }
mode == "gpus" { describe_gpu(); row(0) }
END { exit status }' gpu-processes gpus
