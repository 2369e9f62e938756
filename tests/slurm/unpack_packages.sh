#!/bin/sh
# Unpacks Slurm, MUNGE, sudo and sshd into the folder $1, which the test hosts lay over this machine's /usr and /etc.
# Installing them would make accounts and services on this machine.
set -eu
rm -rf "$1"
mkdir -p "$1/archives/partial"
cd "$1"
apt-get update -qq
apt-get install -qq -y --download-only --reinstall --no-install-recommends \
    -o Dir::Cache::archives="$PWD/archives" -o APT::Sandbox::User=root \
    slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge sudo openssh-server
for package in archives/*.deb; do dpkg -x "$package" .; done
rm -r archives
# On the hosts, /lib is a link to /usr/lib.
cp -a lib usr && rm -r lib
# The packages' scripts would make these links. Under their longer names, the daemons ignore GPUs.
for daemon in slurmctld slurmd slurmstepd; do ln -s "$daemon-wlm" "usr/sbin/$daemon"; done
