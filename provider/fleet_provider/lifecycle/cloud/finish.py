"""The steps that create and update share, once the machines exist."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.lifecycle.cloud.gate import Reason
from fleet_provider.lifecycle.cloud.launch.readiness import Readiness
from fleet_provider.lifecycle.cloud.operation import Works
from fleet_provider.lifecycle.cloud.power.autostop import apply_idle_rules
from fleet_provider.lifecycle.cloud.read import firewalls_of
from fleet_provider.lifecycle.cloud.tracker import by_backend
from fleet_provider.lifecycle.concurrency import every, in_thread
from fleet_provider.model.nodes import Node, in_order
from fleet_provider.model.record import Record
from fleet_provider.model.resources import Holdings
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.launch.gateway import needs_gateway
from fleet_provider.planning.launch.machines import has_public_ips
from fleet_provider.planning.lock_rules import launches_among
from fleet_provider.spec import CloudSpec


async def prepare_found(works: Works, nodes: Sequence[Node], former: CloudSpec | None) -> list[Node]:
    """Finishes an interrupted run's nodes. One that fails is ended, unless a job may have used it."""
    found = [node for node in nodes if not node.prepared and node.is_running]
    others = [node for node in nodes if node.prepared or not node.is_running]
    if not found:
        return others
    one_address = await _shares_an_address(works, found, others)
    readiness = Readiness(works, found, others, one_address=one_address, former=former)
    await readiness.run()
    is_unused = works.record.unfinished or not works.lock
    failed = {name: node for node in found if (name := node.instance_id or "") in readiness.faults}
    doomed = {name for name, node in failed.items() if is_unused or node.is_unfinished}
    for name, node in failed.items():
        stays = f"It stays, as it may hold work. To end it: pulumi-fleet remove {works.wish.name}:{node.num}"
        works.reporter.warn(f"{readiness.faults[name].text}\n{'Ending it.' if name in doomed else stays}")
    await works.discard(doomed, Reason(excused=doomed))
    alive = {machine.id for machine in works.estate.holdings.alive}
    kept = [
        replace(node, status="unreachable", reason=readiness.faults[name].text, needs_repair=True)
        for name, node in failed.items()
        if name in alive
    ]
    return [*others, *readiness.ready.values(), *kept]


async def finish(
    works: Works, before: Record[CloudSpec] | None, record: Record[CloudSpec]
) -> Record[CloudSpec]:
    await works.tidy()
    record = await apply_idle_rules(works, before, record)
    await _mark_prepared(works, record)
    return replace(
        record,
        revision=secrets.token_hex(8),
        nodes=in_order(record.nodes),
        firewalls=firewalls_of(works.estate),
        applied=fingerprint(record.wish.spec),
        pins=works.ssh.connections.pins,
        overwritten=False,
        refreshed=False,
        unfinished=False,
    )


async def seal(works: Works, applied: str) -> None:
    """The last step, so that an interruption never looks like a finished fleet or a stale state."""
    # Every state lists the machines of the create.
    launches = launches_among(works.estate.holdings.alive, works.launches) if works.lock else ()
    await works.report(
        replace(works.progress, finished=True, beat=int(time.time()), applied=applied, launches=launches)
    )
    await works.fence()


async def _mark_prepared(works: Works, record: Record[CloudSpec]) -> None:
    """From here on, other people's jobs may start on these machines."""
    ready = {node.instance_id for node in record.present if node.prepared and node.launch}
    due = [machine for machine in works.estate.holdings.alive if machine.id in ready and not machine.prepared]
    if parts := by_backend(Holdings(tuple(due))):
        await works.fence()
        clouds = works.estate.clouds
        await every(parts, lambda backend: in_thread(clouds[backend].mark_prepared, parts[backend].machines))


async def _shares_an_address(works: Works, found: Sequence[Node], others: Sequence[Node]) -> bool:
    lacking = [node for node in found if not node.is_public and has_public_ips(works.spec, node.backend)]
    if not lacking or not (offer := lacking[0].offer):
        return False
    site = await in_thread(works.estate.clouds[offer.backend].inspect, works.spec, offer, None, None)
    held = {one.machine_id for one in works.estate.fixtures.values()}
    return needs_gateway(
        site.address_room, sum(node.instance_id not in held for node in lacking), [*found, *others]
    )
