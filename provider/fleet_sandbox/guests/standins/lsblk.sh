#!/bin/sh
# Shows the array that the guest's local SSDs are in. No image of the sandbox mounts them.
array=$FLEET_SANDBOX_GUEST/root/dev/md/pulumi-fleet
case $* in *TYPE,NAME*) [ ! -d "$array" ] || echo "raid0 $array" ;; esac
