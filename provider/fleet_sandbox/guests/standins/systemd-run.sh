#!/bin/sh
# Runs the command at once, as a process of the guest.
while case ${1-} in -*) true ;; *) false ;; esac; do shift; done
exec "$@"
