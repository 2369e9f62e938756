#!/bin/sh
printf '%s\n' "poweroff${*:+ $*}" >>"${FLEET_SANDBOX_GUEST:?}/commands.log"
: >"$FLEET_SANDBOX_GUEST/stopping"
# Opened for reading too, or the write would wait for ever once the sandbox has gone.
echo "poweroff ${FLEET_SANDBOX_GUEST##*/}" 1<>"${FLEET_SANDBOX_GUEST%/*}/power"
