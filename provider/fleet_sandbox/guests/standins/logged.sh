#!/bin/sh
# Only logged, under the name that it was called by, so that it changes nothing on this machine.
printf '%s\n' "${0##*/} $*" >>"${FLEET_SANDBOX_GUEST:?}/commands.log"
