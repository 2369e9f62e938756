"""Builds a cloud node's cloud-init user data, and reads the boot report from its console."""

import base64
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from fleet_provider.errors import FleetError
from fleet_provider.planning.power.idle_scripts import compact_source, launch_installer
from fleet_provider.spec import Backend, CloudSpec

_LARGEST = 16 * 1024  # The lowest limit of any cloud, which is AWS's.
_REPORT = re.compile(r"pulumi-fleet-boot: setup=(\d{1,3}) gpus=(\d{1,4}) end")
_OUTPUT = re.compile(r"pulumi-fleet-setup: ([^\r\n]*)")


@dataclass(frozen=True)
class BootReport:
    setup_exit_code: int
    setup_output: str
    gpus: int


def user_data(spec: CloudSpec, login_key: str, backend: Backend, nums: Sequence[int]) -> str:
    """Returns the user data for a launch of the nodes with these numbers, which are in rising order."""
    config: dict[str, object] = {
        "user": {"name": spec.login.user},
        "ssh_authorized_keys": [login_key, *spec.authorized_keys],
        "ssh_pwauth": False,
        "disable_root": spec.login.user != "root",
    }
    if spec.readiness == "cloud":
        script = compact_source("boot")
        setup = base64.b64encode((spec.setup or "").encode()).decode()
        config["runcmd"] = [["sh", "-c", script, "boot", setup, launch_installer(spec, backend, nums)]]
    # JSON is YAML, and quotes every string.
    text = "#cloud-config\n" + json.dumps(config, separators=(",", ": ")) + "\n"
    if len(text) > _LARGEST:
        raise FleetError(
            f"`setup`, `authorized_keys` and our scripts make {len(text):,} bytes of user data, and the "
            f'limit is {_LARGEST:,}. Have `setup` fetch a longer script, or use readiness="ssh", which has '
            "no limit."
        )
    return text


def boot_report(console: str) -> BootReport | None:
    if not (reports := _REPORT.findall(console)):
        return None
    exit_code, gpus = reports[-1]
    lines = ("".join(filter(str.isprintable, line)) for line in _OUTPUT.findall(console))
    return BootReport(int(exit_code), "\n".join(lines), int(gpus))
