"""Ends all that carries a fleet's id, unless it is in use."""

from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import guard
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud import teardown
from fleet_provider.lifecycle.cloud.gate import Reason
from fleet_provider.lifecycle.cloud.in_use import judge, sight, warn_if_blind
from fleet_provider.lifecycle.cloud.read import open_estate, with_machines, with_reservation
from fleet_provider.lifecycle.cloud.tracker import Estate, by_backend
from fleet_provider.lifecycle.cloud.writer import Writer
from fleet_provider.lifecycle.concurrency import every, in_thread
from fleet_provider.lifecycle.reporter import Reporter, Silent
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.model.desired import Wish
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import Record
from fleet_provider.planning.nodes.in_use import clearance
from fleet_provider.spec import CloudSpec, FleetSpec


async def check_delete(
    record: Record[CloudSpec], wish: Wish[FleetSpec], checks: Checks
) -> tuple[Estate, Record[CloudSpec], Reason]:
    """`wish` is what the program says now. Its settings hold, and its credentials are tried too."""
    estate = await _open(record, wish)
    record = await with_machines(record, estate)
    if wish is not record.wish:
        checks.problems += await _blockers(estate)
    if guard.is_forced(wish.spec):
        return estate, record, Reason(forced=True)
    running = [node for node in record.nodes if _is_up(node, estate)]
    warn_if_blind(record, wish, running, checks)
    seen = await sight(record, wish, running)
    found = clearance(list(seen.values()))
    if found.unseen and (record.unfinished or await _has_expired(record, estate)):
        found = replace(found, unseen=(), dead=found.dead + found.unseen)
    judge(found, checks)
    unseen = {name for name, sighting in seen.items() if sighting.silent or sighting.hidden}
    return estate, record, Reason(guard.OVERRIDE, excused=unseen)


async def delete(record: Record[CloudSpec], wish: Wish[FleetSpec], reporter: Reporter) -> Record[CloudSpec]:
    """Returns the record as it was just before."""
    checks = Checks()
    reporter.status("checking that no node is in use")
    # This first look keeps a destroy that will be refused from breaking another writer's lock.
    estate, record, reason = await check_delete(record, wish, checks)
    checks.require(f"{record.wish.name} was not deleted:")
    checks.flush(reporter)
    Pending.of(record).begin()
    if not estate.holdings and not any(lock.stamp.id == record.id for lock in estate.locks):
        return record
    writer = Writer(record, estate, reporter, successor=wish)
    try:
        async with writer.locked("destroy"):
            await teardown.clear(writer, reason)
    except FleetError as error:
        raise FleetError(
            f"{error}\n{record.wish.name} stays in the state. Run the command again to finish."
        ) from None
    return record


async def _blockers(estate: Estate) -> list[str]:
    """A replace whose delete fails half-way would leave no fleet at all."""
    parts = by_backend(estate.holdings)
    found = await every(parts, lambda name: in_thread(estate.clouds[name].delete_blockers, parts[name]))
    return [blocker for blockers in found.values() for blocker in blockers]


async def _has_expired(record: Record[CloudSpec], estate: Estate) -> bool:
    return (await with_reservation(record, estate, Silent())).status == "expired"


async def _open(record: Record[CloudSpec], wish: Wish[FleetSpec]) -> Estate:
    saved = record.wish
    old = replace(saved, spec=saved.spec.model_copy(update={"timeouts": wish.spec.timeouts}))
    try:
        return await open_estate(record, old)
    except FleetError as error:
        if not isinstance(wish.spec, CloudSpec) or (wish.spec.aws, wish.config) == (old.spec.aws, old.config):
            raise
        # The successor's credentials, on the old fleet's network and project.
        credentials = {name: getattr(wish.spec.aws, name) for name in ("profile", "assume_role")}
        spec = old.spec.model_copy(update={"aws": old.spec.aws.model_copy(update=credentials)})
        try:
            return await open_estate(record, replace(old, spec=spec, config=wish.config))
        except FleetError:
            raise error from None


def _is_up(node: Node, estate: Estate) -> bool:
    machine = estate.machines.get(node.instance_id or "")
    return machine is not None and machine.state == "running"
