#!/bin/sh
# Only logged, so that a `setup` script changes nothing on this machine.
printf '%s\n' "apt-get $*" >>"${FLEET_SANDBOX_GUEST:?}/commands.log"
