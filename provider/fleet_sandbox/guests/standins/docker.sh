#!/bin/sh
# Lists the guest's simulated containers: a row is an id, a name and KEY=VALUE labels.
refuse() { echo "docker: the sandbox models only ps with -q, --filter label= and --format, not $1" >&2; exit 1; }
[ "$1" = ps ] || refuse "$1"
shift
LABELS= FORMAT='{{.ID}}   {{.Status}}   {{.Names}}' HEADER='CONTAINER ID   STATUS   NAMES'
while [ $# -gt 0 ]; do
    case $1 in
        --filter=* | --format=*) option=${1%%=*} value=${1#*=} ;;
        -f | --filter | --format) option=$1 value=${2?docker: $1 needs a value}; shift ;;
        *) option=$1 value= ;;
    esac
    shift
    case $option:$value in
        -f:label=* | --filter:label=*) LABELS=${LABELS:+$LABELS$(printf '\t')}${value#label=} ;;
        --format:*) FORMAT=$value HEADER= ;;
        -q: | --quiet:) FORMAT='{{.ID}}' HEADER= ;;
        -a: | --all: | --no-trunc:) ;;
        *) refuse "$option $value" ;;
    esac
done
[ "$HEADER" ] || [ -s "$FLEET_SANDBOX_GUEST/containers" ] || exit 0
export LABELS FORMAT HEADER
exec awk -F '\t' '
function label(key,    i) {
    for (i = 3; i <= NF; i++) if (index($i, key "=") == 1) return substr($i, length(key) + 2)
    return ""
}
function has(wanted,    i) {
    for (i = 3; i <= NF; i++) if ($i == wanted || (wanted !~ /=/ && index($i, wanted "=") == 1)) return 1
    return 0
}
function field(name,    i, all, quoted) {
    if (name == ".ID") return $1
    if (name == ".Names") return $2
    if (name == ".Image") return "sandbox:latest"
    if (name == ".State") return "running"
    if (name == ".Status") return "Up 1 minute"
    if (name == ".Labels") { for (i = 3; i <= NF; i++) all = all (i > 3 ? "," : "") $i; return all }
    if (name ~ /^\.Label "[^"]*"$/) { split(name, quoted, "\""); return label(quoted[2]) }
    print "docker: the sandbox does not model {{" name "}}" > "/dev/stderr"
    exit 1
}
BEGIN {
    filters = split(ENVIRON["LABELS"], filter, "\t")
    if (ENVIRON["HEADER"] != "") print ENVIRON["HEADER"]
}
{
    for (n = 1; n <= filters; n++) if (!has(filter[n])) next
    rest = ENVIRON["FORMAT"]; gsub(/\\t/, "\t", rest); line = ""
    while (match(rest, /[{][{][^}]*[}][}]/)) {
        name = substr(rest, RSTART + 2, RLENGTH - 4); line = line substr(rest, 1, RSTART - 1)
        rest = substr(rest, RSTART + RLENGTH); gsub(/^ +| +$/, "", name); line = line field(name)
    }
    print line rest
}' "$FLEET_SANDBOX_GUEST/containers"
