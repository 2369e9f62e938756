#!/bin/sh
# build_image.sh FOLDER: builds the guest's disk and kernel there, from the Debian packages of this machine's apt sources.
# It holds only packages. What the tests add is in guest_files.py, so a change there needs no new build.
set -eu
folder=$1
packages=linux-image-cloud-amd64,systemd-sysv,libpam-systemd,dbus,cloud-init,openssh-server
packages=$packages,sudo,curl,procps,iproute2,unattended-upgrades
packages=$packages,udev,e2fsprogs,fdisk,mdadm,nfs-common,nfs-kernel-server,rclone,fuse3

# shellcheck disable=SC2016 # apt expands these.
sources=$(apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Identifier: Packages' 'Origin: Debian' 'Component: main')
[ -n "$sources" ] || { echo "apt lists no Debian source. On Debian, run apt-get update first." >&2; exit 1; }
proxy=
eval "$(apt-config shell proxy Acquire::http::Proxy)"

rm -rf --one-file-system "$folder/root"
mkdir -p "$folder"
# The kernel has the drivers for its disk built in, so it needs no initrd.
printf '%s\n' "$sources" | INITRD=No unshare --mount --pid --uts --ipc --fork --mount-proc \
    mmdebstrap --mode=root --variant=apt --include="$packages" ${proxy:+--aptopt="Acquire::http::Proxy \"$proxy\""} \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt=force-unsafe-io \
    '' "$folder/root" -

cd "$folder"
cp root/boot/vmlinuz-* kernel
rm -f root/etc/ssh/ssh_host_* root/etc/resolv.conf root/etc/apt/sources.list root/etc/apt/apt.conf.d/99mmdebstrap
rm -f disk.new
mkfs.ext4 -q -d root disk.new 1500M
rm -rf --one-file-system root
mv disk.new disk
