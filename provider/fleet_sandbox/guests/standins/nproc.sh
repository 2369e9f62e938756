#!/bin/sh
read -r cpus _ <"$FLEET_SANDBOX_GUEST/size" && echo "$cpus"
