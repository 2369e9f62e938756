#!/bin/sh
# Only logged, so that a boot changes nothing on this machine.
printf '%s\n' "ldconfig${*:+ $*}" >>"${FLEET_SANDBOX_GUEST:?}/commands.log"
