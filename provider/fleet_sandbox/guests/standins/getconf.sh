#!/bin/sh
read -r cpus memory_bytes <"$FLEET_SANDBOX_GUEST/size"
case $* in
    _NPROCESSORS_ONLN | _NPROCESSORS_CONF) echo "$cpus" ;;
    _PHYS_PAGES) echo $((memory_bytes / 4096)) ;;
    PAGESIZE | PAGE_SIZE) echo 4096 ;;
    *) command -p getconf "$@" ;;
esac
