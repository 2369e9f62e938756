# The time of the last removal of access that this node has got. It is root's, so that no user can forge it.

revoked_file=${PULUMI_FLEET_SYSROOT-}/etc/pulumi-fleet/revoked

show_revoked() { if read -r line <"$revoked_file"; then say revoked "$line"; fi; } 2>/dev/null

# A login without sudo can still remove its own keys. The node then counts as behind, and is asked again.
# shellcheck disable=SC2016 # The inner shell expands these.
note_revoked() {
    if read -r line <"$revoked_file" && [ "$line" -ge "$at" ]; then return 0; fi
    set -- sh -c 'umask 022 && mkdir -p "${1%/*}" && echo "$2" >"$1.$$" && mv -f "$1.$$" "$1"' sh "$revoked_file" "$at"
    [ "$uid" = 0 ] || set -- sudo -n "$@"
    "$@"
} 2>/dev/null
