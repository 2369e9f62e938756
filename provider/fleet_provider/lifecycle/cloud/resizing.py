"""Launches the nodes that a fleet lacks, and ends those that it has too many."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import guard
from fleet_provider.lifecycle.access import open_ssh
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud.delete import judge, sight, warn_if_blind
from fleet_provider.lifecycle.cloud.finishing import finish
from fleet_provider.lifecycle.cloud.launcher import Launcher
from fleet_provider.lifecycle.cloud.read import open_estate, with_machines, with_reservation
from fleet_provider.lifecycle.cloud.shopping import shop
from fleet_provider.lifecycle.cloud.works import Works
from fleet_provider.lifecycle.journal import record_change
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.capacity import Offer
from fleet_provider.planning.identity import Progress
from fleet_provider.planning.nodes import Node
from fleet_provider.planning.record import Record
from fleet_provider.planning.sizing import Goal, leavers, strands
from fleet_provider.planning.usage import clearance
from fleet_provider.planning.wish import Wish
from fleet_provider.planning.wording import counted
from fleet_provider.spec import CloudSpec


async def grow(
    record: Record[CloudSpec], count: int, reporter: Reporter, accept: Callable[[Offer], bool]
) -> Record[CloudSpec]:
    """Adds all of `count` nodes or none, outside Pulumi, whose next refresh, update or delete finds them."""
    wish, estate = record.wish, await open_estate(record, record.wish)
    record = await with_reservation(await with_machines(record, estate), estate, reporter)
    size, most = len(record.present) + count, wish.spec.nodes.max
    if most is not None and size > most:
        raise FleetError(f"{wish.name} has {len(record.present)} nodes, and may have {most} at most.")
    if record.status != "active" or not estate.holdings.anchors:
        raise FleetError(f"{wish.name} is {record.status if estate.holdings else 'gone'}, so it cannot grow.")
    async with open_ssh(wish.spec, record.pins) as ssh:
        works = Works(wish, record.keys, estate, ssh, reporter, Progress(True, 0, record.applied))
        grown = await resize(
            works, record, replace(record, nodes=record.present), Goal(size, size), accept=accept
        )
    record_change("update", record, grown)
    return grown


async def resize(
    works: Works,
    old: Record[CloudSpec],
    record: Record[CloudSpec],
    wanted: Goal,
    leaving: Sequence[Node] = (),
    accept: Callable[[Offer], bool] = lambda _: True,
) -> Record[CloudSpec]:
    estate, gone = works.estate, {node.instance_id or "" for node in leaving}
    # What is still ending holds a place in the reservation, and perhaps an address.
    await works.discard([*gone, *(machine.id for machine in estate.standing if not machine.alive)])
    launcher = Launcher(works, [node for node in record.nodes if node.instance_id not in gone], record.images)
    before = {machine.id for machine in estate.standing}
    try:
        if len(launcher.nodes) < wanted.aim:
            await launcher.reach(wanted, await shop(estate.clouds, works.spec, record.scopes), accept)
            record = replace(record, status="active", reservation=launcher.reservation or record.reservation)
        return await finish(works, old, replace(record, nodes=tuple(launcher.nodes), images=launcher.images))
    except BaseException as error:
        left = await _undo(works, before, launcher)
        if left and isinstance(error, FleetError):
            raise FleetError(f"{error}\n{left}") from None
        raise


async def _undo(works: Works, before: set[str], launcher: Launcher) -> str:
    estate = works.estate
    try:
        if estate.is_in_doubt:
            await estate.look_until_settled()
        # Someone's job may have grown the fleet meanwhile, so we end only what may be ours.
        await works.discard(estate.machines.keys() - before if estate.doubted else set(launcher.launched))
    except FleetError as error:
        return (
            f"Undoing the launch failed too. {error}\nThe next `pulumi up` or destroy finds those machines."
        )
    with suppress(FleetError):
        await works.tidy()
    return ""


async def choose_leavers(
    record: Record[CloudSpec], wish: Wish[CloudSpec], count: int, checks: Checks
) -> tuple[Node, ...]:
    sightings = {
        one.node: one for one in await sight(record, wish, [node for node in record.nodes if node.is_running])
    }
    seen = {node.num: one for node in record.present if (one := sightings.get(record.name_of(node)))}
    nodes = [
        replace(node, status="unreachable") if node.num in seen and seen[node.num].silent else node
        for node in record.present
    ]
    chosen = leavers(nodes, count, [num for num, one in seen.items() if one.work or one.hidden])
    if strands(nodes, chosen):
        checks.problems.append(
            "Cannot shrink: it would end the one node through which the others are reached."
        )
    if guard.is_forced(wish.spec):
        return chosen
    verdict = clearance(
        [seen[node.num] for node in chosen if node.num in seen],
        others_answer=any(not one.silent for one in seen.values()),
    )
    if verdict.in_use:
        checks.problems.append(f"Cannot shrink to {counted(len(nodes) - count, 'node')}: too few are idle.")
        verdict = replace(verdict, in_use=clearance(list(seen.values())).in_use)
    judge(verdict, checks)
    warn_if_blind(record, wish, chosen, checks)
    return chosen
