"""Checks the hosts that join a fleet, where that needs the user's SSH config or the stack's other plans."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.ssh_access import Ssh, host_endpoint
from fleet_provider.lifecycle.stack_plans import Key, StackPlans
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.wording import some
from fleet_provider.planning.nodes.ssh_hosts import NewNodes, new_nodes
from fleet_provider.spec import SshHost, SshSpec

if TYPE_CHECKING:
    from fleet_provider.hosts.ssh.routes import Route


def assess(ssh: Ssh, spec: SshSpec, probes: Mapping[SshHost, ProbeResult], checks: Checks) -> NewNodes:
    """Makes the nodes of a new fleet, and adds what is wrong with them to `checks`."""
    new = new_nodes(spec, probes, ports_of(ssh, spec, probes))
    checks.problems += new.problems
    checks.warnings += new.warnings
    return new


def ports_of(ssh: Ssh, spec: SshSpec, hosts: Iterable[SshHost]) -> dict[SshHost, int]:
    """Returns each host's SSH port, which may come from the user's SSH config."""
    return {host: ssh.connections.resolve(host_endpoint(spec, host))[1] for host in hosts}


def book_hosts(
    ssh: Ssh, desired: DesiredFleet[SshSpec], hosts: Iterable[SshHost], stack: StackPlans, checks: Checks
) -> None:
    """Books the hosts for this fleet, and refuses those that another fleet's plan has."""
    labels: dict[Key, str] = {}
    for host in hosts:
        # The probe of the host has already reported any fault in the SSH config.
        with suppress(HostError):
            labels[_address(ssh.connections.known_route(host_endpoint(desired.spec, host)))] = host.label
    checks.problems += [
        f"{labels[key]} is also listed by {rival}, in this stack. A host can be in one fleet only."
        for key, rival in stack.book_whole(desired, labels).items()
    ]


def _address(route: "Route") -> Key:
    """Identifies a host by its whole route. Behind different jump hosts, one address is two machines."""
    return (
        "host",
        route.hostname.lower(),
        route.port,
        route.proxy_command,
        route.jump and _address(route.jump),
    )


def note_first_contacts(ssh: Ssh, checks: Checks) -> None:
    if strangers := sorted(ssh.connections.first_contacts):
        checks.notes.append(
            f"no host_key or known_hosts entry vouches for {some(strangers)}; "
            "the key seen at first contact is pinned"
        )
