"""Checks and sets the mounts of SSH hosts, all of which have the same."""

from collections.abc import Iterable, Sequence

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.mounts import check_mounts, set_mounts
from fleet_provider.lifecycle.ssh_access import Ssh, host_endpoint
from fleet_provider.model.mounts import NodeMount
from fleet_provider.planning.launch.mounts import wanted_mounts
from fleet_provider.spec import SshHost, SshSpec


async def check_host_mounts(ssh: Ssh, spec: SshSpec, hosts: Iterable[SshHost], checks: Checks) -> None:
    if spec.mounts:
        logins = {host.label: [host_endpoint(spec, host)] for host in hosts}
        await check_mounts(ssh, spec, logins, dict.fromkeys(logins, wanted_mounts(spec)), checks)


async def mount_hosts(
    ssh: Ssh, spec: SshSpec, hosts: Iterable[SshHost], fleet_id: str, mounts: Sequence[NodeMount]
) -> dict[SshHost, FleetError]:
    """Makes these the hosts' only mounts. Returns the failures."""
    _, failures = await each(
        hosts, lambda host: set_mounts(ssh, spec, [host_endpoint(spec, host)], fleet_id, mounts)
    )
    return failures
