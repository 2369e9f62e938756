"""Launches the nodes that a fleet lacks, and ends those that it has too many."""

from collections.abc import Callable
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import guard
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud.finish import finish, prepare_found, seal
from fleet_provider.lifecycle.cloud.gate import Reason
from fleet_provider.lifecycle.cloud.in_use import judge, sight, warn_if_blind
from fleet_provider.lifecycle.cloud.launch.launcher import Launcher
from fleet_provider.lifecycle.cloud.offers import shop
from fleet_provider.lifecycle.cloud.operation import Works
from fleet_provider.lifecycle.cloud.read import open_estate, with_machines, with_reservation
from fleet_provider.lifecycle.cloud.rollback import rolling_back
from fleet_provider.lifecycle.cloud.tracker import Estate
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import open_ssh
from fleet_provider.lifecycle.store.journal import record_change
from fleet_provider.model.capacity import Offer
from fleet_provider.model.desired import Wish
from fleet_provider.model.identity import Progress
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import Record
from fleet_provider.model.wording import counted
from fleet_provider.planning.launch.sizing import Goal, leavers, strands
from fleet_provider.planning.lock_rules import home_anchor
from fleet_provider.planning.nodes.hardware import with_survey
from fleet_provider.planning.nodes.in_use import Sighting, clearance
from fleet_provider.spec import CloudSpec


async def grow(
    record: Record[CloudSpec], count: int, reporter: Reporter, accept: Callable[[Offer], bool]
) -> Record[CloudSpec]:
    """Adds all of `count` nodes or none, outside Pulumi, whose next refresh, update or delete finds them."""
    wish, estate = record.wish, await open_estate(record, record.wish)
    _require_current(record, estate)
    async with open_ssh(wish.spec, record.pins) as ssh:
        works = Works(record, estate, reporter, wish, record.keys, ssh, Progress(True, 0, record.applied))
        async with works.locked("grow"), rolling_back(works):
            record = works.record = await with_reservation(
                await with_machines(record, estate), estate, reporter
            )
            _require_current(record, estate)
            # Nodes that a dead writer left unfinished are the first of the new ones.
            size = sum(not node.is_unfinished for node in record.present) + count
            if (most := wish.spec.nodes.max) is not None and size > most:
                raise FleetError(f"{wish.name} has {len(record.present)} nodes, and may have {most} at most.")
            # Only an update makes a firewall again, or changes its rules.
            works.opened |= {(anchor.backend, anchor.region) for anchor in estate.holdings.anchors}
            works.opened |= {(machine.backend, machine.region) for machine in estate.standing}
            nodes = await prepare_found(works, [node for node in record.present if node.launch], None)
            nodes += [node for node in record.present if not node.launch]
            grown = await resize(works, record, replace(record, nodes=tuple(nodes)), Goal(size, size), accept)
            await seal(works, record.applied)
    record_change("update", record, grown)
    return grown


def _require_current(record: Record[CloudSpec], estate: Estate) -> None:
    name, anchor = record.wish.name, home_anchor(estate.holdings)
    if record.status != "active" or not anchor or not anchor.progress:
        raise FleetError(f"{name} is {record.status if anchor else 'gone'}, so it cannot grow.")
    if record.overwritten or anchor.progress.applied != record.applied:
        raise FleetError(
            f"{name} has been changed since this state was saved, so it cannot grow from it. Run the command "
            "again. If another copy of the state changed it, run `pulumi up --refresh` first."
        )


async def resize(
    works: Works,
    old: Record[CloudSpec],
    record: Record[CloudSpec],
    wanted: Goal,
    accept: Callable[[Offer], bool] = lambda _: True,
) -> Record[CloudSpec]:
    """Launches what `record` lacks, and finishes the operation."""
    estate = works.estate
    # What is still ending holds a place in the reservation, and perhaps an address.
    await works.discard([machine.id for machine in estate.standing if not machine.alive])
    launcher = Launcher(works, record.nodes, record.images)
    if len(launcher.nodes) < wanted.aim:
        await launcher.reach(wanted, await shop(estate.clouds, works.spec, record.scopes), accept)
        record = replace(record, status="active", reservation=launcher.reservation or record.reservation)
    return await finish(works, old, replace(record, nodes=tuple(launcher.nodes), images=launcher.images))


async def choose_leavers(
    record: Record[CloudSpec], wish: Wish[CloudSpec], count: int, checks: Checks
) -> tuple[tuple[Node, ...], Reason]:
    seen = await sight(record, wish, [node for node in record.nodes if node.is_running])
    nodes = [_as_seen(node, seen.get(node.instance_id or "")) for node in record.present]
    busy = {name for name, sighting in seen.items() if sighting.work or sighting.hidden}
    chosen = leavers(nodes, count, [node.num for node in nodes if node.instance_id in busy])
    if strands(nodes, chosen):
        checks.problems.append(
            "Cannot shrink: it would end the one node through which the others are reached."
        )
    if guard.is_forced(wish.spec):
        return chosen, Reason(forced=True)
    verdict = clearance(
        [seen[node.instance_id] for node in chosen if node.instance_id in seen],
        others_answer=any(not sighting.silent for sighting in seen.values()),
    )
    if verdict.in_use:
        checks.problems.append(f"Cannot shrink to {counted(len(nodes) - count, 'node')}: too few are idle.")
        verdict = replace(verdict, in_use=clearance(list(seen.values())).in_use)
    judge(verdict, checks)
    warn_if_blind(record, wish, chosen, checks)
    return chosen, Reason(guard.OVERRIDE, excused={name for name in seen if seen[name].silent})


def _as_seen(node: Node, sighting: Sighting | None) -> Node:
    if sighting and sighting.survey:
        return with_survey(node, sighting.survey)
    return replace(node, status="unreachable") if sighting and sighting.silent else node
