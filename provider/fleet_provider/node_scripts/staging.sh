# A copy is received in a hidden folder beside its target, and is moved into place once it is whole.
# This runs on nodes and on the user's computer.

remove_stage() {
    rm -rf -- "$1" || { chmod -R u+rwx "$1" && rm -rf -- "$1"; }
} 2>/dev/null

# Removes what a power cut left beside the stage $1. No lock would show a copy that another host is
# making on a shared file system, so a stage counts as left once nothing in it has changed for an hour.
remove_old_stages() {
    for old in "${1%/*}"/.pulumi-fleet-cp.*; do
        [ "$old" != "$1" ] || continue
        if [ -d "$old" ] && [ ! -h "$old" ] && recent=$(find "$old" -cmin -60) && [ -z "$recent" ]; then
            remove_stage "$old"
        fi
    done
} 2>/dev/null
