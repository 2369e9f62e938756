# Reads the list of our mounts, and the kernel's. Neither read touches a mount, so neither can hang.
# Each of ours has an `entry`, a folder in which every login may read:
#   path, target   where it belongs, as given and with links followed
#   traits         its kind, and ro or rw
#   device         for a volume, the link that it was mounted by
#   error          why the last try failed
# Its `definition` is root's alone, so that no login can hold its lock.

mounts_folder=etc/pulumi-fleet/mounts

# The kernel writes a space as \040, and a backslash as \134.
# shellcheck disable=SC2016 # This is an awk program.
decoded_point='{ point = $5; gsub(/\\040/, " ", point); gsub(/\\134/, "\\", point) }'

read_entry() {
    target=
    [ ! -f "$entry/target" ] || IFS= read -r target <"$entry/target"
    IFS= read -r path <"$entry/path" && read -r kind mode <"$entry/traits"
}

# Sets `flags` to the options of what is mounted on `target`.
is_mounted() {
    flags=$(point=$target awk "$decoded_point"'
        point == ENVIRON["point"] { flags = "," $6 "," $NF "," }
        END { print flags }' "$sysroot/proc/self/mountinfo" 2>/dev/null)
    [ -n "$flags" ]
}

has_turned_read_only() {
    case $mode$flags in rw*,ro,* | rw*,emergency_ro,*) ;; *) return 1 ;; esac
}

# A file system goes on answering from memory after its disk has gone.
has_lost_device() { [ -f "$entry/device" ] && IFS= read -r link <"$entry/device" && [ ! -e "$link" ]; }
