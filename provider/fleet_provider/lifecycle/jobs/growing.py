"""Launching nodes for a job. Clouds offer no lock, so rivals can pass `nodes.max` together for a while."""

from datetime import UTC, datetime
from functools import partial

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.read import probe
from fleet_provider.lifecycle.cloud.resizing import grow
from fleet_provider.lifecycle.cloud.stopping import remove
from fleet_provider.lifecycle.cloud.switchboard import Switchboard
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.fitting import offer_suits
from fleet_provider.planning.record import Record
from fleet_provider.planning.selection import Demand, Snapshot
from fleet_provider.spec import CloudSpec

_NOT_YET = datetime.max.replace(tzinfo=UTC)


async def grow_for(record: Record[CloudSpec], count: int, demand: Demand, reporter: Reporter) -> Snapshot:
    spec = record.wish.spec
    grown = await grow(record, count, reporter, partial(offer_suits, demand.gpu, spec))
    if spec.nodes.max is not None:
        # A rival's nodes are found by their tags, and so are not marked as prepared.
        ours = {node.instance_id for node in grown.present if node.prepared}
        ours -= {node.instance_id for node in record.nodes}
        await _yield_to_rivals(await Switchboard.open(grown, reporter), ours, spec.nodes.max)
    seen = await probe(grown)
    return Snapshot(seen.record, seen.surveys)


async def _yield_to_rivals(board: Switchboard, ours: set[str | None], most: int) -> None:
    """Every rival sees the same order of launches, and the one that came too late ends its own."""
    name = board.record.wish.name
    machines = sorted(board.estate.holdings.alive, key=lambda one: (one.launched_at or _NOT_YET, one.id))
    if ours.isdisjoint(machine.id for machine in machines[most:]):
        return
    for node in board.record.present:
        if node.instance_id in ours:
            try:
                await remove(board, node, force=False)
            except FleetError as error:
                board.reporter.warn(f"{name} may stay above nodes.max, as {node.instance_id} stays. {error}")
    raise FleetError(
        f"Another job grew {name} at the same time, which leaves no room for ours under nodes.max."
    )
