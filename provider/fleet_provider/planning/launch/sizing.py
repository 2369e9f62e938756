"""Decides how many cloud nodes a fleet should have, and which ones go when it shrinks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import SlurmNode
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import CloudSpec


@dataclass(frozen=True)
class Goal:
    least: int
    """With fewer than this, the operation fails."""
    aim: int


def goal(record: FleetRecord[Any], spec: CloudSpec, present: int) -> Goal:
    """Returns the size to reach. `present` counts stopped nodes, which blank ones never replace."""
    old, new = record.spec.nodes, spec.nodes
    ceiling = new.target if new.target < old.target else new.max
    if ceiling is not None and present > ceiling:
        return Goal(ceiling, ceiling)
    if record.status == "expired":
        return Goal(present, present)
    # A reservation is paid for whether it is used or not.
    aim = new.target if spec.reservation or new.target > old.target else new.min
    return Goal(max(present, new.min), max(present, aim))


def leavers(
    nodes: Sequence[Node],
    count: int,
    busy: Collection[int],
    below: int | None = None,
    slurm: Mapping[int, SlurmNode] | None = None,
    controller: int | None = None,
) -> tuple[Node, ...]:
    """Chooses idle nodes: broken ones, then high numbers, then stopped ones, whose disks may hold work.

    If only the numbers `below` one have volumes, the nodes with other numbers go first.
    Nodes with Slurm's jobs follow the idle ones, the drained ones first. The `controller` is the last to go.
    """

    def reluctance(node: Node) -> tuple[int, ...]:
        may_stay = below is None or node.num < below
        is_gateway = node.is_public and any(not other.is_public for other in nodes)
        is_sound = node.is_healthy and not node.is_unfinished
        member = slurm.get(node.num) if slurm else None
        to_drain = 1 + member.takes_jobs if member and member.running else 0
        needs = may_stay, node.num == controller, node.num in busy, is_gateway, to_drain
        return *needs, node.status == "stopped", is_sound, -node.num

    return tuple(sorted(nodes, key=reluctance)[:count])


def strands(nodes: Sequence[Node], leaving: Collection[Node]) -> bool:
    """Whether nodes without a public address would lose their way in."""
    staying = [node for node in nodes if node not in leaving]
    return (
        bool(staying)
        and any(node.is_public for node in leaving)
        and not any(node.is_public for node in staying)
    )
