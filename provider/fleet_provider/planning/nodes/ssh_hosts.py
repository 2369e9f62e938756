"""Decides whether SSH hosts can join a fleet, and which nodes they become."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType

from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.planning.in_place import indivisible
from fleet_provider.planning.nodes.blocks import count_blocks, first_vendors
from fleet_provider.planning.nodes.hardware import with_probe
from fleet_provider.planning.nodes.internal_ips import choose_addresses
from fleet_provider.spec import SshHost, SshSpec


@dataclass(frozen=True)
class NewNodes:
    nodes: Mapping[SshHost, Node]
    """They have no numbers yet."""
    network: str | None
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def new_nodes(
    spec: SshSpec,
    probes: Mapping[SshHost, ProbeResult],
    ports: Mapping[SshHost, int],
    network: str | None = None,
    staying: Mapping[SshHost, Node] = MappingProxyType({}),
) -> NewNodes:
    """Makes a node of each probed host. `network` is the one that the `staying` nodes use."""
    if not probes:
        return NewNodes({}, network)
    inventories = {host: probe.inventory for host, probe in probes.items()}
    in_use = {host: node.internal_ip for host, node in staying.items()}
    addressing = choose_addresses(spec, inventories, network, in_use)
    nodes, problems, warnings = {}, list(addressing.problems), []
    for host, probe in probes.items():
        node = Node(0, "ssh", host.hostname, ports[host], addressing.ips[host], host=host.label)
        # What an earlier fleet has left mounted goes before this one uses the host.
        node = with_probe(node, replace(probe, mounts=()))
        if not (blocks := host_blocks(host, node, probe)):
            problems.append(indivisible(host.label, host.blocks, node))
        if node.status == "degraded":
            warnings.append(f"{host.label} is degraded: {node.reason}.")
        elif faults := probe.inventory.gpu_faults:
            warnings.append(f"{host.label} counts as having no GPU: {faults[0]}")
        warnings += [f"The GPU tool of {host.label} says: {said}" for said in probe.inventory.gpu_warnings]
        nodes[host] = replace(node, blocks=blocks or 1)
    return NewNodes(nodes, addressing.network, tuple(problems), tuple(warnings))


def host_blocks(host: SshHost, node: Node, probe: ProbeResult | None) -> int:
    """Returns how many blocks the host has, or 0 if they would not be equal."""
    # A second vendor's card, such as a CPU's own graphics, need not divide with the rest.
    counts = (node.gpu_count, len(first_vendors(probe.inventory.gpus))) if probe else (node.gpu_count,)
    return max(count_blocks(host.blocks, node.cpus, count) or 0 for count in counts)


def listed_twice(probes: Mapping[SshHost, ProbeResult]) -> Iterator[str]:
    """Yields a problem for each two hosts that show the same claim, and so are one machine."""
    first: dict[tuple[str, int, str], SshHost] = {}
    for host, probe in probes.items():
        if claim := probe.claim:
            other = first.setdefault((claim.ownership.id, claim.num, claim.host), host)
            if other != host:
                yield same_machine(other.label, host.label)


def same_machine(label: str, other: str) -> str:
    """Sorts the names, so that the message does not depend on which reached the machine first."""
    return f"{' and '.join(sorted((label, other)))} are the same machine. List it once."
