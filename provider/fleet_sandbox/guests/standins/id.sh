#!/bin/sh
# Gives an account that `useradd` made its name. Its processes keep this machine's user id.
if [ "$FLEET_SANDBOX_LOGIN" ] && [ "$*" = -un ]; then echo "$USER"; else command -p id "$@"; fi
