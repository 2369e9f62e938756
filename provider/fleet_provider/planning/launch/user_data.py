"""Builds a cloud node's cloud-init user data, and reads the boot report from its console."""

import base64
import json
import re
import shlex
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, get_args

from fleet_provider.errors import FleetError
from fleet_provider.model.backends import TRAITS
from fleet_provider.model.mounts import NodeMount
from fleet_provider.planning.nodes.account_scripts import account_script
from fleet_provider.planning.nodes.mount_scripts import mount_script, nodes_differ
from fleet_provider.planning.power.idle_rules import backstop, rule_for
from fleet_provider.planning.power.idle_scripts import backstop_installer, compact_source, launch_installer
from fleet_provider.spec import Backend, CloudSpec

_SCRIPTS = "/var/lib/cloud/scripts"
# Daily upgrades would take the package lock from `setup`, and part NVIDIA's libraries from the loaded module.
_APT_SETTINGS = 'APT::Periodic::Enable "0";\nDPkg::Lock::Timeout "600";\n'
_REPORT = re.compile(r"pulumi-fleet-boot: setup=(\d{1,3}) gpus=(\d{1,4}) end")
_GZIP = 16 + zlib.MAX_WBITS
_Step = Literal["mounts", "users"]
_OUTPUT = re.compile(r"pulumi-fleet-setup: ([^\r\n]*)")


@dataclass(frozen=True)
class BootReport:
    setup_exit_code: int
    setup_output: str
    gpus: int
    failed: _Step | None = None
    """The step before `setup` that failed. The code and the output are then its own."""


def user_data(
    spec: CloudSpec,
    login_key: str,
    backend: Backend,
    nums: Sequence[int],
    mounts: Mapping[int, Sequence[NodeMount]] | None = None,
    fleet_id: str = "",
    revoked_at: int = 0,
) -> str:
    """Returns the user data for a launch of the nodes with these numbers, which are in rising order.

    `mounts` is by node number. It goes in only if nothing logs in to make them.
    """
    launched = {num: (mounts or {}).get(num, ()) for num in nums}
    config: dict[str, object] = {
        "user": {"name": spec.login.user},
        "ssh_authorized_keys": [login_key, *spec.authorized_keys],
        "ssh_pwauth": False,
        "disable_root": spec.login.user != "root",
        "write_files": [
            {"path": "/etc/apt/apt.conf.d/99pulumi-fleet", "content": _APT_SETTINGS},
            *([{"path": "/etc/pulumi-fleet/revoked", "content": f"{revoked_at}\n"}] if revoked_at else ()),
            *_cloud_files(spec, backend),
            *(_boot_files(spec, backend, launched, fleet_id) if spec.readiness == "cloud" else ()),
        ],
    }
    if spec.readiness == "ssh" and (rule := backstop(spec)):
        config["runcmd"] = [["sh", "-c", backstop_installer(backend, rule)]]
    # JSON is YAML, and quotes every string.
    text = "#cloud-config\n" + json.dumps(config, separators=(",", ": ")) + "\n"
    traits = TRAITS[backend]
    if (size := len(as_sent(text, backend))) > traits.boot.largest_user_data:
        raise FleetError(
            f"`setup`, `users`, `authorized_keys` and our scripts make {size:,} bytes of user data"
            f"{' after compression' if traits.boot.takes_gzip else ''}, and {traits.title}'s limit is "
            f'{traits.boot.largest_user_data:,}. Have `setup` fetch a longer script, or use readiness="ssh", '
            "which has no limit."
        )
    return text


def as_sent(text: str, backend: Backend) -> bytes:
    """Compresses user data that is too long as it is, where the cloud takes that. cloud-init unpacks it."""
    plain, boot = text.encode(), TRAITS[backend].boot
    if not boot.takes_gzip or len(plain) <= boot.largest_user_data:
        return plain
    # Less memory makes shorter blocks, each with codes of its own, which suits a mix of scripts and keys.
    packers = (zlib.compressobj(9, wbits=_GZIP, memLevel=memory) for memory in range(4, 9))
    return min((packer.compress(plain) + packer.flush() for packer in packers), key=len)


def _cloud_files(spec: CloudSpec, backend: Backend) -> Iterator[dict[str, object]]:
    boot = TRAITS[backend].boot
    for path, text in boot.additions:
        yield {"path": path, "content": text, "append": True}
    if boot.default_image_script and not spec.options(backend).image:
        yield _at_each_boot("image", compact_source(boot.default_image_script))


def _boot_files(
    spec: CloudSpec, backend: Backend, mounts: Mapping[int, Sequence[NodeMount]], fleet_id: str
) -> Iterator[dict[str, object]]:
    """Yields what prepares a node without a login. `runcmd` would not run again after a restart."""
    nums = list(mounts)
    rules_differ = rule_for(spec, nums[0]) != rule_for(spec, nums[-1])
    needs_number = bool(spec.setup) or rules_differ or nodes_differ(mounts)
    finder = _number_finder(backend, nums) if needs_number else "find_number() { :; }"
    login = f"login={shlex.quote(spec.login.user)}"
    yield _at_each_boot(
        "setup", "\n".join([login, finder, compact_source("setup_run"), compact_source("boot")])
    )
    folder = f"{_SCRIPTS}/pulumi-fleet"
    yield {"path": f"{folder}/unreported", "content": ""}
    if any(mounts.values()):
        # The node gives up first, so that its reason is the one that is reported.
        patience = spec.timeouts.ready * 0.6
        script = mount_script(
            "apply", mounts, fleet_id, patience=patience, may_install=True, job_dir=spec.job_dir
        )
        yield {"path": f"{folder}/mounts", "content": f"{script}\n", "permissions": "0600"}
    if spec.users:
        script = account_script("apply", spec.users, fleet_id)
        yield {"path": f"{folder}/users", "content": f"{script}\n", "permissions": "0600"}
    if installer := launch_installer(spec, backend, nums):
        yield {"path": f"{folder}/installer", "content": f"{installer}\n"}
    if spec.setup:
        content = {"content": base64.b64encode(spec.setup.encode()).decode(), "encoding": "b64"}
        # Text mostly takes less room. But YAML cannot read what JSON writes for an emoji.
        if max(spec.setup) < "\ud800" and len(json.dumps(spec.setup)) < len(content["content"]):
            content = {"content": spec.setup}
        yield {"path": f"{folder}/script", **content, "permissions": "0600"}


def _at_each_boot(name: str, script: str) -> dict[str, object]:
    """cloud-init runs these in the order of their names."""
    path = f"{_SCRIPTS}/per-boot/pulumi-fleet-{name}"
    return {"path": path, "content": f"#!/bin/sh\n{script}\n", "permissions": "0700"}


def _number_finder(backend: Backend, nums: Sequence[int]) -> str:
    """Defines `find_number`, which sets NODE_RANK. The machines of a launch share their user data."""
    if len(nums) == 1:
        return f"find_number() {{ NODE_RANK={nums[0]}; }}"
    scripts, terms = TRAITS[backend].idle_scripts, ["place"]
    if scripts.number_is_launch_index:
        gaps = ((at, num - last - 1) for at, (last, num) in enumerate(pairwise([-1, *nums])))
        terms += [f"(place >= {at}) * {gap}" for at, gap in gaps if gap]
    asking = f"place=$(metadata {scripts.number_key}) && place=${{place##*-}}"
    steps = f"{asking} && NODE_RANK=$(({' + '.join(terms)}))"
    return f"{compact_source(scripts.metadata)}\nfind_number() {{ {steps}; }}"


def boot_report(console: str) -> BootReport | None:
    if not (reports := _REPORT.findall(console)):
        return None
    exit_code, gpus = reports[-1]
    lines = ("".join(filter(str.isprintable, line)) for line in _OUTPUT.findall(console))
    failed = next((step for step in get_args(_Step) if f"pulumi-fleet-boot: {step} failed" in console), None)
    return BootReport(int(exit_code), "\n".join(lines), int(gpus), failed)
