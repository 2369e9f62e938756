#!/bin/sh
# Only logged, so that a `setup` script changes nothing on this machine.
printf '%s\n' "mount $*" >>"${FLEET_SANDBOX_GUEST:?}/commands.log"
