#!/bin/sh
# scontrol, squeue and sinfo, as far as the fleet uses them, with the output of Slurm 22.05.
# The controller's folder has `jobs`, with lines of "ID USER STATE NODE", `NODE.reason`, and `dead` if it is.
cd CONTROLLER || exit
[ ! -e dead ] || { echo "slurm_load_node error: Unable to contact slurm controller (connect failure)" >&2; exit 1; }
case "${0##*/} $*" in
"scontrol"*"show node "*)
    for node; do :; done
    state=IDLE
    if grep -q " R $node$" jobs; then state=MIXED; fi
    [ -e "$node.reason" ] && reason=$(cat "$node.reason") && state=$state+DRAIN
    echo "NodeName=$node Arch=x86_64 CoresPerSocket=1"
    echo "   State=$state ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A"
    echo "   LastBusyTime=2026-01-05T10:00:00"
    [ -z "${reason-}" ] || echo "   Reason=$reason [root@2026-01-05T10:00:00]"
    ;;
"scontrol update nodename="*" state=drain "*) echo "${4#reason=}" >"${2#nodename=}.reason" ;;
"scontrol update nodename="*" state=resume") rm "${2#nodename=}.reason" ;;
"scontrol update partitionname=main "*) echo "${3#state=}" >partition ;;
"squeue -ah -w "*) awk -v node="$3" '$4 == node { print "running", $1, $2 }' jobs ;;
"squeue -ah -o %i %u %t %n") cut -d ' ' -f 1-3 jobs ;;
"squeue -ah -o %i") cut -d ' ' -f 1 jobs ;;
"squeue -ah -o %t %r") awk '{ print $3, $3 == "R" ? "None" : "Resources" }' jobs ;;
"sinfo -ah -o %a %R") echo "$(cat partition) main" ;;
"sinfo -ahN -o %N %t") cat nodes ;;
*) echo "not modelled: $0 $*" >&2 && exit 1 ;;
esac
