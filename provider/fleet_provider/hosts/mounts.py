"""Checks, makes and removes a node's mounts. Each is one round trip, is repeatable and raises HostError."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fleet_provider.hosts.scripts.compose import compose
from fleet_provider.hosts.scripts.run import run_script
from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.model.mounts import NodeMount
from fleet_provider.planning.nodes.mount_scripts import mount_script

# The longest that the node waits for one source to answer, and for its client to start.
_SECONDS_FOR_A_MOUNT = 200


@dataclass(frozen=True)
class MountCheck:
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class MountError(HostError):
    def __init__(self, message: str, formatted: frozenset[str] = frozenset()) -> None:
        super().__init__("script", message)
        self.formatted = formatted
        """The serials of the volumes that have a file system, although something else failed."""


async def check_mounts(
    connections: Connections,
    endpoint: Endpoint,
    mounts: Sequence[NodeMount],
    timeout: float,
    *,
    may_install: bool,
) -> MountCheck:
    """Finds what would stop these mounts, and changes nothing. It contacts none of their sources."""
    return (await _run("check", connections, endpoint, "", mounts, timeout, may_install))[0]


async def apply_mounts(
    connections: Connections,
    endpoint: Endpoint,
    fleet_id: str,
    mounts: Sequence[NodeMount],
    timeout: float,
    *,
    may_install: bool,
    job_dir: str | None = None,
) -> frozenset[str]:
    """Makes these the fleet's only mounts on the node. Returns the serials of volumes with a file system.

    `timeout` is for a volume to appear, the package lock and a bucket's uploads. A mount that is lost, stale
    or read-only is made anew. One that fails stays listed on the node, which tries it again at each boot.
    `job_dir` lies on one of them, and is made if it is not there.
    """
    found, formatted = await _run(
        "apply", connections, endpoint, fleet_id, mounts, timeout, may_install, job_dir
    )
    if found.problems:
        raise MountError("\n".join(found.problems), formatted)
    return formatted


async def remove_mounts(connections: Connections, endpoint: Endpoint, fleet_id: str, timeout: float) -> None:
    """Undoes all that `apply_mounts` did, except for installing packages. If a mount is busy, all stay."""
    await apply_mounts(connections, endpoint, fleet_id, (), timeout, may_install=False)


async def may_write_job_dir(
    connections: Connections, endpoint: Endpoint, job_dir: str, timeout: float
) -> bool:
    script = compose(["mounts_run"], ["check_job_dir"], {"job_dir": job_dir}, read_only=True)
    return "unwritable" not in await run_script(connections, endpoint, script, timeout)


async def _run(
    action: Literal["check", "apply"],
    connections: Connections,
    endpoint: Endpoint,
    fleet_id: str,
    mounts: Sequence[NodeMount],
    timeout: float,
    may_install: bool,
    job_dir: str | None = None,
) -> tuple[MountCheck, frozenset[str]]:
    text = mount_script(
        action, {0: mounts}, fleet_id, patience=timeout, may_install=may_install, job_dir=job_dir
    )
    data = {"script": text, "fleet": fleet_id, "wanted": "yes" if mounts else ""}
    script = compose(
        ["mounts_table", "as_root", "mounts_run"], ["run_mounts"], data, read_only=action == "check"
    )
    extra = _SECONDS_FOR_A_MOUNT * (len(mounts) + 1) if action == "apply" else 0
    answer = await run_script(connections, endpoint, script, timeout + extra)
    lines = [printable(line, 1000) for line in answer.get("said", ())]

    def tagged(tag: str) -> list[str]:
        return [line.removeprefix(f"{tag} ") for line in lines if line.startswith(f"{tag} ")]

    problems = [f"{endpoint.label} {problem}." for problem in tagged("problem")]
    if "no-sudo" in answer:
        problems.append(f"On {endpoint.label}, mounts need sudo without a password. Allow the login that.")
    elif not problems and "finished" not in lines:
        problems.append(f"On {endpoint.label}, the script for mounts failed. It said: {' '.join(lines[-3:])}")
    warnings = tuple(f"On {endpoint.label}, {warning}." for warning in tagged("warning"))
    return MountCheck(tuple(problems), warnings), frozenset(tagged("formatted"))
