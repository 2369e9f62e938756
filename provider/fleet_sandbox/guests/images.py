"""What the clouds' images have on them that changes how a node boots, or what a login finds."""

import configparser
from collections.abc import Mapping
from pathlib import Path

from fleet_sandbox.guests.hardware import Hardware

LOGIN_PROFILE = "etc/profile.d/dlami.sh"
_DEEP_LEARNING_LIBRARIES = (
    "/opt/amazon/efa/lib:/opt/amazon/openmpi/lib:/usr/local/cuda-13.0/lib:/usr/local/cuda-13.0/lib64:"
    "/usr/local/cuda-13.0:/usr/local/cuda-13.0/targets/x86_64-linux/lib/:/usr/local/lib"
)


def install_image(root: Path, hardware: Hardware, metadata: Mapping[str, str]) -> None:
    """Gives a GPU node on AWS the Deep Learning image's login profile, and a rack host an NFS client."""
    if not metadata:
        (root / "sbin").mkdir(parents=True)
        (root / "sbin/mount.nfs").touch(mode=0o755)
    if hardware.has_nvidia_gpus and any(key.startswith("latest/") for key in metadata):
        for folder in ("etc/profile.d", "etc/ld.so.conf.d"):
            (root / folder).mkdir(parents=True)
        (root / LOGIN_PROFILE).write_text(
            f"export LD_LIBRARY_PATH={_DEEP_LEARNING_LIBRARIES}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}\n"
        )


def is_google(metadata: Mapping[str, str]) -> bool:
    return any(key.startswith("computeMetadata/") for key in metadata)


def agent_makes_host_keys(root: Path, metadata: Mapping[str, str]) -> bool:
    """Whether Google's guest agent runs, and replaces cloud-init's host keys on the first boot."""
    settings = configparser.ConfigParser(strict=False)
    settings.read(root / "etc/default/instance_configs.cfg")
    return is_google(metadata) and settings.getboolean("InstanceSetup", "set_host_keys", fallback=True)
