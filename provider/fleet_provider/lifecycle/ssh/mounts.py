"""Checks and sets the mounts of SSH hosts, all of which have the same, and checks `job_dir`."""

from collections.abc import Iterable, Sequence

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.mounts import check_mounts, set_mounts
from fleet_provider.lifecycle.ssh_access import Ssh, host_endpoint
from fleet_provider.model.mounts import NodeMount
from fleet_provider.model.wording import some
from fleet_provider.planning.launch.mounts import mounts_job_dir, wanted_mounts
from fleet_provider.spec import SshHost, SshSpec


async def check_host_mounts(ssh: Ssh, spec: SshSpec, hosts: Iterable[SshHost], checks: Checks) -> None:
    if spec.mounts:
        logins = {host.label: [host_endpoint(spec, host)] for host in hosts}
        await check_mounts(ssh, spec, logins, dict.fromkeys(logins, wanted_mounts(spec)), checks)


async def check_job_dir(
    ssh: Ssh, spec: SshSpec, hosts: Iterable[SshHost], checks: Checks, *, is_mounted: bool
) -> None:
    """Warns if the login cannot write there. On a mount of ours that shows only once it `is_mounted`."""
    from fleet_provider.hosts.mounts import may_write_job_dir

    if not (job_dir := spec.job_dir) or is_mounted != mounts_job_dir(spec):
        return
    answers, _ = await each(
        hosts,
        lambda host: may_write_job_dir(
            ssh.connections, host_endpoint(spec, host), job_dir, spec.timeouts.probe
        ),
    )
    if barred := [host.label for host, may_write in answers.items() if not may_write]:
        checks.warnings.append(
            f"On {some(barred)}, the login cannot write to {job_dir} (`job_dir`), so jobs that need a folder "
            "will fail. Make it a folder that the login can write to."
        )


async def mount_hosts(
    ssh: Ssh, spec: SshSpec, hosts: Iterable[SshHost], fleet_id: str, mounts: Sequence[NodeMount]
) -> dict[SshHost, FleetError]:
    """Makes these the hosts' only mounts. Returns the failures."""
    _, failures = await each(
        hosts, lambda host: set_mounts(ssh, spec, [host_endpoint(spec, host)], fleet_id, mounts)
    )
    return failures
