"""Whether hosts that we have looked at can join a fleet, and as what nodes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING

from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.ssh_access import Ssh, host_endpoint
from fleet_provider.lifecycle.stack_plans import Key, StackPlans
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.wording import counted, some
from fleet_provider.planning.nodes.blocks import count_blocks
from fleet_provider.planning.nodes.hardware import with_probe
from fleet_provider.planning.nodes.internal_ips import choose_addresses
from fleet_provider.spec import SshHost, SshSpec

if TYPE_CHECKING:
    from fleet_provider.hosts.ssh.routes import Route


@dataclass(frozen=True)
class Newcomers:
    nodes: Mapping[SshHost, Node]
    """Not numbered yet."""
    network: str | None


def assess(
    ssh: Ssh,
    spec: SshSpec,
    probes: Mapping[SshHost, ProbeResult],
    checks: Checks,
    network: str | None = None,
    staying: Mapping[SshHost, Node] = MappingProxyType({}),
) -> Newcomers:
    """`network` is that of the nodes which are `staying`."""
    if not probes:
        return Newcomers({}, network)
    inventories = {host: one.inventory for host, one in probes.items()}
    in_use = {host: node.internal_ip for host, node in staying.items()}
    addressing = choose_addresses(spec, inventories, network, in_use)
    checks.problems += addressing.problems
    nodes = {}
    for host, probe in probes.items():
        _, port, _ = ssh.connections.resolve(host_endpoint(spec, host))
        node = with_probe(Node(0, "ssh", host.hostname, port, addressing.ips[host], host=host.label), probe)
        blocks = count_blocks(host.blocks, node.cpus, node.gpu_count)
        if blocks is None:
            parts = f"{counted(node.gpu_count, 'GPU')} and {node.cpus or 'its'} CPUs"
            checks.problems.append(
                f"{host.label} cannot be shared out in {host.blocks} blocks: `blocks` must divide {parts}."
            )
        if node.status == "degraded":
            checks.warnings.append(f"{host.label} is degraded: {node.reason}.")
        elif faults := probe.inventory.gpu_faults:
            checks.warnings.append(f"{host.label} counts as having no GPU: {faults[0]}")
        nodes[host] = replace(node, blocks=blocks or 1)
    return Newcomers(nodes, addressing.network)


def doubles(probes: Mapping[SshHost, ProbeResult]) -> Iterator[str]:
    """Names that lead to one claim lead to one machine."""
    first: dict[tuple[str, int, str], SshHost] = {}
    for host, probe in probes.items():
        if claim := probe.claim:
            other = first.setdefault((claim.ownership.id, claim.num, claim.host), host)
            if other != host:
                yield same_machine(other.label, host.label)


def book_hosts(
    desired: DesiredFleet[SshSpec], hosts: Iterable[SshHost], stack: StackPlans, checks: Checks
) -> None:
    """Books the hosts for this fleet, and refuses those that another fleet's plan has."""
    from fleet_provider.hosts.ssh.config import SshConfig
    from fleet_provider.hosts.ssh.routes import find_route

    config = cache(SshConfig)
    labels: dict[Key, str] = {}
    for host in hosts:
        # The look at the host has reported a fault in the SSH config already.
        with suppress(HostError):
            labels[_address(find_route(config(), host_endpoint(desired.spec, host)))] = host.label
    checks.problems += [
        f"{labels[key]} is also listed by {rival}, in this stack. A host can be in one fleet only."
        for key, rival in stack.book_whole(desired, labels).items()
    ]


def _address(route: "Route") -> Key:
    """Behind different jump hosts, one private address is two machines."""
    return (
        "host",
        route.hostname.lower(),
        route.port,
        route.proxy_command,
        route.jump and _address(route.jump),
    )


def same_machine(one: str, other: str) -> str:
    """In a fixed order, whichever name reached it first."""
    return f"{' and '.join(sorted((one, other)))} are the same machine. List it once."


def note_first_contacts(ssh: Ssh, checks: Checks) -> None:
    if strangers := sorted(ssh.connections.first_contacts):
        checks.notes.append(
            f"no host_key or known_hosts entry vouches for {some(strangers)}; "
            "the key seen at first contact is pinned"
        )
