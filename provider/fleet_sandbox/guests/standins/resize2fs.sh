#!/bin/sh
# Grows the file system of a simulated disk. Any other device is left alone.
[ -f "$1/size" ] && [ -d "$1/data" ] || exit 0
cp "$1/size" "$1/grown" && mv "$1/grown" "$1/file-system-size"
