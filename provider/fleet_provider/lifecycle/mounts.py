"""Checks and sets the mounts of nodes that we can log in to, cloud or SSH.

hosts/mounts.py loads asyncssh, so it is imported on first use.
"""

import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle import in_use_check
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.ssh_access import Ssh, by_any
from fleet_provider.model.mounts import NodeMount
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.launch.mounts import mounts_job_dir
from fleet_provider.planning.nodes.in_use import NodeUse, in_use_verdict
from fleet_provider.spec import CloudSpec, FleetSpec

LACKING = "These nodes lack their mounts, and take no job. `pulumi up --refresh` tries again:"


async def check_mounts(
    ssh: Ssh,
    spec: FleetSpec,
    logins: in_use_check.Logins,
    mounts: Mapping[str, Sequence[NodeMount]],
    checks: Checks,
) -> None:
    """Adds what would keep each named node from its mounts. A node that is silent is the caller's concern."""
    from fleet_provider.hosts import mounts as on_host

    async def check(name: str) -> None:
        found = await by_any(
            logins[name],
            lambda login: on_host.check_mounts(
                ssh.connections,
                login,
                mounts[name],
                spec.timeouts.probe,
                may_install=isinstance(spec, CloudSpec),
            ),
        )
        checks.problems += found.problems
        checks.warnings += found.warnings

    _, failures = await each([name for name in logins if mounts[name]], check)
    checks.add(error for error in failures.values() if not in_use_check.is_silence(error))


async def set_mounts(
    ssh: Ssh, spec: FleetSpec, logins: Sequence[Endpoint], fleet_id: str, mounts: Sequence[NodeMount]
) -> frozenset[str]:
    """Makes these the fleet's only mounts on the node. Returns the serials that have a file system."""
    from fleet_provider.hosts.mounts import apply_mounts

    if not mounts:
        await unmount(ssh, logins, fleet_id, spec.timeouts.ready)
        return frozenset()
    # A list that is on its way to the spec's may lack the mount that `job_dir` is to lie on.
    is_whole = {mount.path for mount in mounts} == spec.mounts.keys()
    job_dir = spec.job_dir if is_whole and mounts_job_dir(spec) else None
    return await by_any(
        logins,
        lambda login: apply_mounts(
            ssh.connections,
            login,
            fleet_id,
            mounts,
            spec.timeouts.ready,
            may_install=isinstance(spec, CloudSpec),
            job_dir=job_dir,
        ),
    )


async def unmount(ssh: Ssh, logins: Sequence[Endpoint], fleet_id: str, timeout: float) -> None:
    from fleet_provider.hosts.mounts import remove_mounts

    await by_any(logins, lambda login: remove_mounts(ssh.connections, login, fleet_id, timeout))


def formatted_before(error: FleetError) -> frozenset[str] | None:
    """Returns the serials that had a file system when the node failed to mount. None for any other error."""
    from fleet_provider.hosts.mounts import MountError

    return frozenset(error.formatted) if isinstance(error, MountError) else None


def refusal_under_work(spec: FleetSpec, seen: Sequence[NodeUse]) -> str:
    """Returns why these nodes must keep their mounts for now, or nothing."""
    at_work = () if in_use_check.is_forced(spec) else in_use_verdict(seen).in_use
    heading = "A mount cannot be changed or removed while a job may be using it:"
    return bulleted(heading, at_work, in_use_check.OVERRIDE) if at_work else ""


@asynccontextmanager
async def without_jobs(
    ssh: Ssh, spec: FleetSpec, logins: in_use_check.Logins, claim_id: str | None, prefix: str = ""
) -> AsyncIterator[None]:
    """Keeps new jobs off the nodes, so that none writes to a bare folder. Raises if one is running."""
    closer, answering = prefix + secrets.token_hex(4), list(logins)
    try:
        seen = await in_use_check.close(ssh, logins, claim_id, closer)
        answering = [use.node for use in seen if not use.silent]
        if text := refusal_under_work(spec, seen):
            raise FleetError(text)
        yield
    finally:
        await in_use_check.reopen(ssh, [logins[name] for name in answering], closer)
