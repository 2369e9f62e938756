"""The steps that create and update share, once the machines exist."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.lifecycle.cloud.autostop import apply_idle_rules
from fleet_provider.lifecycle.cloud.read import firewalls_of
from fleet_provider.lifecycle.cloud.readiness import Readiness
from fleet_provider.lifecycle.cloud.works import Works
from fleet_provider.lifecycle.waiting import in_thread
from fleet_provider.planning.addressing import needs_gateway
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.machines import has_public_ips
from fleet_provider.planning.nodes import Node, in_order
from fleet_provider.planning.record import Record
from fleet_provider.spec import CloudSpec


async def prepare_found(
    works: Works, nodes: Sequence[Node], former: CloudSpec | None, *, disposable: bool
) -> list[Node]:
    """Finishes the nodes that an interrupted run launched. Unless `disposable`, they may hold work by now."""
    found = [node for node in nodes if not node.prepared and node.is_running]
    others = [node for node in nodes if node.prepared or not node.is_running]
    if not found:
        return others
    one_address = await _shares_an_address(works, found, others)
    readiness = Readiness(works, found, others, one_address=one_address, former=former)
    await readiness.run()
    doomed = {
        name
        for name, fault in readiness.faults.items()
        if disposable or fault.kind in ("setup", "unreserved")
    }
    for name, fault in readiness.faults.items():
        works.reporter.warn(
            f"{fault.text}\n{'Ending it.' if name in doomed else 'It stays, as it may hold work.'}"
        )
    await works.discard(doomed)
    alive = {machine.id for machine in works.estate.standing if machine.alive}
    kept = [
        replace(node, status="unreachable", reason=failed.text, prepared=True, needs_repair=True)
        for node in found
        if node.instance_id in alive and (failed := readiness.faults.get(node.instance_id or ""))
    ]
    return [*others, *readiness.ready.values(), *kept]


async def finish(
    works: Works, before: Record[CloudSpec] | None, record: Record[CloudSpec]
) -> Record[CloudSpec]:
    await works.tidy()
    record = await apply_idle_rules(works, before, record)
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


async def seal(works: Works, record: Record[CloudSpec]) -> None:
    """The last step, so that an interruption never looks like a finished fleet or a stale state."""
    await works.report(replace(works.progress, finished=True, beat=int(time.time()), applied=record.applied))


async def _shares_an_address(works: Works, found: Sequence[Node], others: Sequence[Node]) -> bool:
    lacking = [node for node in found if not node.is_public and has_public_ips(works.spec, node.backend)]
    if not lacking or not (offer := lacking[0].offer):
        return False
    site = await in_thread(works.estate.clouds[offer.backend].inspect, works.spec, offer, None, None)
    held = {one.machine_id for one in works.estate.fixtures.values()}
    return needs_gateway(
        site.address_room, sum(node.instance_id not in held for node in lacking), [*found, *others]
    )
