# Whether work holds a lease. A lease is a folder in $shared/leases, and lasts while a process has it locked.
# The kernel drops the lock with the last such process, so no crash, reboot or reused pid can keep one alive.
# This file needs no other, writes nothing, and gives every login the same answer.

is_locked() {
    [ -d "$1" ] && [ ! -h "$1" ] || return 1
    # Through `/.`, only a folder can be opened. A pipe in its place would make us wait.
    (exec 3<"$1/." && { flock -n -s 3 || exit 99; }) 2>/dev/null
    [ $? -eq 99 ]
}

# Takes the shared folder. A mark that closes the node is no work.
any_lease_is_held() {
    for lease in "$1"/leases/*; do
        case ${lease##*/} in closing-*) continue ;; esac
        if is_locked "$lease"; then return 0; fi
    done
    return 1
}

# Whether the node is in a Slurm of ours, which then hands out all its GPUs.
in_slurm() {
    slurm_folder=${PULUMI_FLEET_SYSROOT-}/etc/pulumi-fleet/slurm
    [ -f "$slurm_folder/member" ] && read -r _ slurm_node _ slurm_controller _ <"$slurm_folder/member"
}
