#!/bin/sh
# The first row of gpus names its columns, and --query-gpu knows those that do not begin with "-".
# A row of gpu-processes: uuid, pid, name, MiB.
cd "$FLEET_SANDBOX_GUEST" || exit
if [ ! -s gpus ]; then
    echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    exit 9
fi
while [ -e nvidia-smi-hangs ]; do sleep 1; done
read -r faults <health-faults
case $faults in *driver-mismatch*)
    printf '%s\n' "Failed to initialize NVML: Driver/library version mismatch" "NVML library version: 580.65"
    exit 18
    ;;
esac
case $* in
    "nvlink -s" | "nvlink --status") exec cat nvlink-states ;;
    "nvlink -e" | "nvlink --errorcounters") exec cat nvlink-errors ;;
    # Nearly every probe asks this of an idle guest, so it is answered without another process.
    "--query-compute-apps=gpu_uuid,pid,process_name,used_memory --format=csv,noheader,nounits")
        [ -s gpu-processes ] || [ "$faults" ] || exit 0
        ;;
esac
MODE=list FIELDS= FORMAT= ID=
while [ $# -gt 0 ]; do
    case $1 in
        -L | --list-gpus) ;;
        --help-query-gpu) MODE=help ;;
        --query-gpu=*) MODE=gpus FIELDS=${1#*=} ;;
        --query-compute-apps=*) MODE=apps FIELDS=${1#*=} ;;
        --query-remapped-rows=*) MODE=rows FIELDS=${1#*=} ;;
        --format=*) FORMAT=,${1#*=}, ;;
        --id=*) ID=${1#*=} ;;
        -i) ID=${2:?nvidia-smi: -i needs a GPU}; shift ;;
        *) echo "nvidia-smi: the sandbox does not model $1" >&2; exit 2 ;;
    esac
    shift
done
case $MODE$FORMAT in
    list | help | *,csv,*) ;;
    *) echo '"--format=csv" goes with a query, and a query needs it.'; exit 2 ;;
esac
export MODE FIELDS FORMAT ID
exec awk -F '\t' '
function unit(name) {
    return name ~ /^utilization/ ? "%" : name ~ /memory/ ? "MiB" : name ~ /^clocks\./ ? "MHz" : ""
}
function describe(    n, gpu, name) {
    for (n = 1; n <= NF; n++) card[column[n]] = $n
    gpu = card["uuid"]
    value["gpu_uuid"] = gpu; value["gpu_name"] = card["name"]; value["gpu_bus_id"] = card["pci.bus_id"]
    if (mode == "apps") return describe_app("")
    for (name in card) if (mode == "rows" ? name ~ /remapped_rows/ : name !~ /^-/) {
        n = name; sub(/^-/, "", n); value[n] = card[name]
        if (mode == "rows" && card[name] ~ /^(Yes|No)$/) value[n] = card[name] == "Yes"
    }
    if (mode == "rows") return
    value["memory.used"] = used[gpu] + 0; value["memory.free"] = card["memory.total"] - used[gpu]
    value["memory.reserved"] = 0; value["temperature.gpu"] = (gpu in busy) ? 70 : 30
    value["utilization.gpu"] = value["utilization.memory"] = (gpu in busy) ? 100 : 0
    value["mig.mode.current"] = value["mig.mode.pending"] = card["name"] ~ /[AHB][123]00|A30/ ? "Disabled" : "[N/A]"
    value["compute_mode"] = "Default"; value["persistence_mode"] = "Enabled"; value["display_active"] = "Disabled"
    if (!("-fabric.state" in card)) { value["addressing_mode"] = "None"; value["c2c.mode"] = "Disabled" }
}
function describe_app(line,    cell) {
    split(line, cell, "\t")
    value["pid"] = cell[2]; value["process_name"] = value["name"] = cell[3]
    value["used_memory"] = value["used_gpu_memory"] = cell[4]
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
BEGIN { mode = ENVIRON["MODE"]; id = ENVIRON["ID"]; count = split(ENVIRON["FIELDS"], asked, ",") }
FILENAME == "gpu-processes" { used[$1] += $4; busy[$1]++; app[$1, busy[$1]] = $0; next }
FNR == 1 {
    split($0, column, "\t"); describe()
    if (mode == "help") { for (name in value) print "\"" name "\"\n"; exit }
    for (i = 1; i <= count; i++) if (!(asked[i] in value)) {
        print "Field \"" asked[i] "\" is not a valid field to query.\n"
        status = 2; exit
    }
    if (mode != "list" && ENVIRON["FORMAT"] !~ /,noheader,/) row(1)
    next
}
{ describe(); place = substr(card["pci.bus_id"], 5) }
id != "" && id != card["index"] && id != card["uuid"] && id != card["pci.bus_id"] { next }
{ found = 1 }
card["-lost"] == 1 {
    print "Unable to determine the device handle for GPU" card["index"] ": " place ": Unknown Error"
    status = 15; next
}
card["-corrupt"] == 1 { warnings = warnings "WARNING: infoROM is corrupted at gpu " place "\n" }
mode == "list" { print "GPU " card["index"] ": " card["name"] " (UUID: " card["uuid"] ")" }
mode == "gpus" || mode == "rows" { row(0) }
mode == "apps" && card["uuid"] in busy {
    for (i = 1; i <= busy[card["uuid"]]; i++) { describe_app(app[card["uuid"], i]); row(0) }
}
END {
    printf "%s", warnings
    if (!status && !found && mode != "help") { print "No devices were found"; status = 6 }
    exit status ? status : warnings != "" ? 14 : 0
}' gpu-processes gpus
