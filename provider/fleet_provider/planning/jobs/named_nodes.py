"""Turns the nodes that `--on` names into a fleet and a demand."""

from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import counted, some
from fleet_provider.planning.jobs.selection import Demand
from fleet_provider.planning.nodes.names import nodes_named, number_in
from fleet_provider.spec import Spec


def on_nodes(
    records: Sequence[FleetRecord[Spec]], names: Sequence[str], demand: Demand
) -> tuple[FleetRecord[Spec], Demand]:
    """The order of the names gives the ranks."""
    if demand.nodes not in (1, len(names)):
        raise FleetError(f"--on names {counted(len(names), 'node')}, and --nodes asks for {demand.nodes}.")
    found = [_node(records, name) for name in names]
    record, nums = found[0][0], [num for _, num in found]
    if stranger := next((other for other, _ in found if other is not record), None):
        raise FleetError(
            f"A job runs in one fleet, and --on names nodes of {record.name} and {stranger.name}."
        )
    if len(set(nums)) < len(nums):
        raise FleetError(
            f"--on names {record.name}-{max(nums, key=nums.count)} twice. A node takes one rank."
        )
    return record, replace(demand, nodes=len(nums), on=tuple(frozenset({num}) for num in nums))


def _node(records: Sequence[FleetRecord[Spec]], name: str) -> tuple[FleetRecord[Spec], int]:
    found = [(record, num) for record in records for num in nodes_named(record, name)]
    if len(found) > 1:
        choices = some(f"{record.name}:{num}" for record, num in found)
        raise FleetError(f"--on {name} may mean several nodes: {choices}. Give one of these, or --fleet.")
    if not found:
        meant = [record for record in records if number_in(record, name) is not None] or records
        known = some(record.name_of(node) for record in meant for node in record.present) or "none"
        raise FleetError(f"--on {name} names no node. The nodes here: {known}.")
    return found[0]
