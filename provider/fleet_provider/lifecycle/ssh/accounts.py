"""Checks, sets and locks the accounts of SSH hosts."""

from collections.abc import Iterable, Mapping, Sequence

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.ssh_access import Ssh, by_any, host_endpoint
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.spec import FleetSpec, SshHost, SshSpec


async def check_host_accounts(ssh: Ssh, spec: SshSpec, hosts: Iterable[SshHost], checks: Checks) -> None:
    from fleet_provider.hosts.accounts import check_accounts

    found, failures = await each(
        hosts if spec.users else (),
        lambda host: check_accounts(
            ssh.connections, host_endpoint(spec, host), spec.users, spec.timeouts.probe
        ),
    )
    checks.problems += [problem for problems in found.values() for problem in problems]
    checks.add(failures.values())


async def set_accounts(
    ssh: Ssh, spec: SshSpec, probes: Mapping[SshHost, ProbeResult], fleet_id: str
) -> dict[SshHost, FleetError]:
    """Makes the spec's users the only open accounts of ours on these hosts. Returns the failures."""
    from fleet_provider.hosts.accounts import apply_accounts

    _, failures = await each(
        [host for host, probe in probes.items() if spec.users or probe.accounts],
        lambda host: apply_accounts(
            ssh.connections, host_endpoint(spec, host), spec.users, spec.timeouts.probe, fleet_id
        ),
    )
    return failures


async def lock_out(
    ssh: Ssh, spec: FleetSpec, logins: Sequence[Endpoint], fleet_id: str, *, is_successor: bool = False
) -> None:
    """Locks the fleet's accounts on a host that leaves it. `fleet_id` may be a pattern.

    If `spec` is a successor that takes the host, its users stay, and so does what they have running.
    """
    from fleet_provider.hosts.accounts import lock_accounts

    kept, timeout = spec.users if is_successor else {}, spec.timeouts.probe
    await by_any(logins, lambda login: lock_accounts(ssh.connections, login, kept, timeout, fleet_id))
