#!/bin/sh
# fetch_packages.sh DISK FOLDER: makes the folder an apt repository of all that the guest's disk lacks for Slurm.
# The guest has no network, and installs from a copy of it.
set -eu
rm -rf "$2"
mkdir -p "$2/partial"
debugfs -R 'cat /var/lib/dpkg/status' "$1" >"$2/partial/status"
cd "$2"
apt-get install -qq -y --download-only --no-install-recommends -o APT::Sandbox::User=root \
    -o Dir::State::status="$PWD/partial/status" -o Dir::Cache="$PWD/partial" -o Dir::Cache::archives="$PWD" \
    slurmctld slurmd slurm-client munge
for package in *.deb; do
    # apt would read the % of an epoch as an escape.
    name=${package%%_*}.deb
    mv "$package" "$name"
    dpkg-deb --field "$name"
    printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$name" "$(wc -c <"$name")" "$(sha256sum <"$name" | cut -c 1-64)"
done >partial/Packages
mv partial/Packages .
rm -r partial lock
