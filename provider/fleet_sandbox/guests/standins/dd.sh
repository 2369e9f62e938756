#!/bin/sh
# Reads a simulated disk. All else is the real dd.
device=${1#if=}
[ "$device" != "$1" ] && [ -f "$device/size" ] || PATH=/usr/bin:/bin exec dd "$@"
if grep -qsx unreadable "$device/signature"; then echo "dd: error reading '$device': Input/output error" >&2; exit 1; fi
