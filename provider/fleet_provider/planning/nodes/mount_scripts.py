"""Builds the script that checks or applies a node's mounts, whether it goes over SSH or in user data."""

import hashlib
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from fleet_provider.errors import FleetError
from fleet_provider.model.mounts import NodeMount
from fleet_provider.planning.power.idle_scripts import compact_source

_REMOTES = {"s3": ":s3:", "gs": ":gcs:"}
# These tell a boot how to treat a line of fstab. `mount` would report success for them, with nothing mounted.
_BOOT_OPTIONS = ("bg", "nofail")
# rclone refuses the flags of `mount` in any other command.
_CLIENT_OPTION = re.compile(r"(s3|gcs)-|(no-check-certificate|ca-cert|client-cert|client-key|bind)\b")


def mount_script(
    action: Literal["check", "apply"],
    mounts: Mapping[int, Sequence[NodeMount]],
    fleet_id: str,
    *,
    patience: float,
    may_install: bool,
    job_dir: str | None = None,
) -> str:
    """`mounts` is by node number, which NODE_RANK must hold if the nodes differ. `job_dir` lies on one.

    The script takes two arguments: the folder that stands for `/`, which is empty, and the login's name.
    """
    program = "\n".join(compact_source(f"mounts_{part}") for part in ("table", "entry", "disks", "buckets"))
    return "\n".join(
        [
            "{ sysroot=$1 login=$2",
            _assignments(fleet=fleet_id, patience=str(math.ceil(patience)), may_install="yes" * may_install),
            _assignments(job_dir=job_dir or "", program=program),
            'eval "$program"',
            compact_source("packages"),
            compact_source("mounts_apply"),
            "wanted() { :",
            *_calls(mounts),
            "}",
            f"{action} && echo finished",
            "} </dev/null",
        ]
    )


def nodes_differ(mounts: Mapping[int, Sequence[NodeMount]]) -> bool:
    return len({frozenset(each) for each in mounts.values()}) > 1


def _calls(mounts: Mapping[int, Sequence[NodeMount]]) -> Iterator[str]:
    nodes_of: dict[tuple[str, str], list[int]] = {}
    for num, each in mounts.items():
        for path_and_call in _entries(each):
            nodes_of.setdefault(path_and_call, []).append(num)
    for (_, call), nums in sorted(nodes_of.items()):
        is_for_all = len(nums) == len(mounts)
        yield call if is_for_all else f"case $NODE_RANK in {'|'.join(map(str, nums))}) {call} ;; esac"


def _entries(mounts: Sequence[NodeMount]) -> Iterator[tuple[str, str]]:
    """An inner mount's key follows the outer one's, as it must be mounted anew whenever that is."""
    keys: dict[str, str] = {}
    for mount in sorted(mounts, key=lambda mount: mount.path):
        if re.search(r"[\x00-\x1f\x7f]", mount.path + mount.source + mount.type + mount.options):
            raise FleetError(f"The mount {mount.path!r} has a control character. Take that out.")
        parent = next((keys[path] for path in reversed(keys) if mount.path.startswith(f"{path}/")), "")
        mode = "ro" if mount.read_only else "rw"
        # Nodes keep the key. If it changed between releases, every mount would be made anew.
        identity = [parent, mount.path, mount.kind, mount.source, mount.type, mount.options, mode]
        key = keys[mount.path] = hashlib.sha256("\n".join(identity).encode()).hexdigest()[:12]
        may_format = "yes" if mount.may_format else ""
        definition = _assignments(
            path=mount.path, parent=parent, mode=mode, may_format=may_format, **_how(mount)
        )
        yield mount.path, f'"$1" {key} {shlex.quote(definition)}'


def _how(mount: NodeMount) -> dict[str, str]:
    options = [option for option in mount.options.split(",") if option and option not in _BOOT_OPTIONS]
    kind, type_, source = mount.kind, mount.type, mount.source
    if kind in _REMOTES:
        if any(option.startswith("s3-endpoint=") for option in options):
            options.insert(0, "s3-provider=Other")
        return {
            "kind": "bucket",
            "type": "",
            "source": _REMOTES[kind] + source.partition("://")[2].rstrip("/"),
            "client_options": shlex.join(f"--{each}" for each in options if _CLIENT_OPTION.match(each)),
            "mount_options": shlex.join(f"--{each}" for each in options if not _CLIENT_OPTION.match(each)),
        }
    if kind == "nfs":
        server, _, export = source.partition("://")[2].partition("/")
        # `mount.nfs` would take a port for the start of the path.
        if port := re.search(r":([0-9]+)$", server):
            server = server[: port.start()]
            options.insert(0, f"port={port[1]}")
        type_, source = type_ or "nfs", f"{server}:/{export}"
    return {"kind": kind, "type": type_, "source": source, "options": ",".join(options)}


def _assignments(**values: str) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in values.items())
