"""What makes a plain Debian disk into a cloud image that boots fast under emulation."""

import json

METADATA_PORT = 8169
CUDA_LIBRARIES = "/usr/local/cuda-13.0/lib"
RELEASE = "sudo touch /run/released"
"""After each boot, the idle watcher sees a container until this is run. So no test races against it."""

# The modules that act on our user data, in the order that Debian's and Ubuntu's own lists have them.
_CLOUD_INIT = {
    "datasource_list": ["NoCloud"],
    "network": {"config": "disabled"},
    "manage_etc_hosts": True,
    "ssh_genkeytypes": ["ecdsa", "ed25519"],
    "cloud_init_modules": [
        "bootcmd",
        "write-files",
        "set_hostname",
        "update_etc_hosts",
        "users-groups",
        "ssh",
    ],
    "cloud_config_modules": ["set-passwords", "runcmd"],
    "cloud_final_modules": ["scripts-per-boot", "scripts-user", "keys-to-console", "final-message"],
}
_UNUSED = (
    "systemd-udevd.service systemd-udev-trigger.service systemd-udevd-control.socket "
    "systemd-udevd-kernel.socket systemd-binfmt.service systemd-pstore.service systemd-random-seed.service "
    "systemd-firstboot.service systemd-sysusers.service systemd-journal-catalog-update.service "
    "ldconfig.service modprobe@.service getty.target user@.service cloud-init-local.service "
    "unattended-upgrades.service e2scrub_reap.service timers.target nfs-server.service nfs-client.target "
    "rpcbind.service rpcbind.socket nfs-blkmap.service rpc-statd-notify.service mdmonitor.service"
)
_NETWORK = """[Unit]
DefaultDependencies=no
Before=cloud-init.service
[Service]
Type=oneshot
ExecStart=/bin/sh -ec 'modprobe -a virtio_pci virtio_net; ip addr add 10.0.2.15/24 dev eth0'
ExecStart=ip link set eth0 up
"""
_METADATA_SOCKET = f"[Socket]\nListenStream=127.0.0.1:{METADATA_PORT}\nAccept=yes\n"
_METADATA_SERVICE = "[Service]\nExecStart=/bin/sh /srv/metadata.sh\nStandardInput=socket\n"
# Like IMDSv2, it answers only with the token that it gives for a PUT.
_METADATA = r"""read -r method path _
while read -r name value && [ -n "$value" ]; do
    case "$name $value" in "X-aws-ec2-metadata-token: guest-token"?) allowed=yes ;; esac
done
if [ "$method $path" = "PUT /latest/api/token" ]; then status=200 body=guest-token
elif [ -z "$allowed" ]; then status=401
elif body=$(cat "/srv$path"); then status=200
else status=404
fi
printf 'HTTP/1.0 %s -\r\nContent-Length: %s\r\n\r\n%s' "$status" "${#body}" "$body"
"""
_DOCKER = '#!/bin/sh\n[ "$2" != -q ] || [ -e /run/released ] || echo 0123456789ab\n'
_DEEP_LEARNING_PROFILE = (
    f"export LD_LIBRARY_PATH=/opt/amazon/efa/lib:{CUDA_LIBRARIES}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}\n"
)

LINKS = {f"/etc/systemd/system/{unit}": "/dev/null" for unit in _UNUSED.split()} | {
    "/etc/systemd/system/sysinit.target.wants/network.service": "../network.service",
    "/etc/systemd/system/sysinit.target.wants/metadata.socket": "../metadata.socket",
}


def files(name, user_data, metadata):
    return {
        "/etc/machine-id": "0123456789abcdef0123456789abcdef\n",
        "/etc/cloud/cloud.cfg.d/90_guest.cfg": json.dumps(_CLOUD_INIT),
        "/var/lib/cloud/seed/nocloud/meta-data": json.dumps({"instance-id": name, "local-hostname": name}),
        "/var/lib/cloud/seed/nocloud/user-data": user_data,
        "/etc/systemd/system/network.service": _NETWORK,
        "/etc/systemd/system/metadata.socket": _METADATA_SOCKET,
        "/etc/systemd/system/metadata@.service": _METADATA_SERVICE,
        "/srv/metadata.sh": _METADATA,
        **{f"/srv/{path}": value for path, value in metadata.items()},
        "/usr/local/bin/docker": _DOCKER,
        "/etc/profile.d/dlami.sh": _DEEP_LEARNING_PROFILE,
        "/etc/skel/.bashrc": '[ -z "$PS1" ] && source /etc/profile.d/dlami.sh\n',
    }
