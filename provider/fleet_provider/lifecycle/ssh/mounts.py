"""Checks and sets the mounts of SSH hosts, all of which have the same."""

from collections.abc import Iterable

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.mounts import check_mounts, set_mounts
from fleet_provider.lifecycle.ssh_access import Ssh, host_endpoint
from fleet_provider.planning.launch.mounts import wanted_mounts
from fleet_provider.spec import FleetSpec, SshHost, SshSpec


async def check_host_mounts(ssh: Ssh, spec: SshSpec, hosts: Iterable[SshHost], checks: Checks) -> None:
    if spec.mounts:
        logins = {host.label: [host_endpoint(spec, host)] for host in hosts}
        await check_mounts(ssh, spec, logins, dict.fromkeys(logins, wanted_mounts(spec)), checks)


async def mount_hosts(
    ssh: Ssh, spec: SshSpec, hosts: Iterable[SshHost], fleet_id: str, source: FleetSpec | None = None
) -> dict[SshHost, FleetError]:
    """Gives the hosts the mounts of `source`, which is `spec` by default. Returns the failures."""
    mounts = wanted_mounts(source or spec)
    return (
        await each(hosts, lambda host: set_mounts(ssh, spec, [host_endpoint(spec, host)], fleet_id, mounts))
    )[1]
