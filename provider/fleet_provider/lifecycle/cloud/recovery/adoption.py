"""Takes over a finished fleet that the state lacks. It launches nothing and ends nothing."""

from contextlib import suppress
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.finish import finish
from fleet_provider.lifecycle.cloud.firewalls_and_tags import amend
from fleet_provider.lifecycle.cloud.offers import Choices
from fleet_provider.lifecycle.cloud.operation import Works
from fleet_provider.lifecycle.cloud.read import probe, with_machines
from fleet_provider.lifecycle.cloud.tracker import Estate
from fleet_provider.lifecycle.concurrency import each, now
from fleet_provider.lifecycle.ssh_access import endpoints
from fleet_provider.model.identity import Stamp
from fleet_provider.model.record import Record
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.launch.machines import mismatches, with_reservations
from fleet_provider.planning.ownership import Earlier
from fleet_provider.spec import CloudSpec


async def as_found(
    record: Record[CloudSpec], estate: Estate, earlier: Earlier, choices: Choices
) -> Record[CloudSpec]:
    """The record that adopting would give. Read-only; raises if the fleet is not what the spec describes."""
    spec = record.wish.spec
    estate.ids |= {stamp.id for stamp in earlier.holdings.stamps}
    estate.add(earlier.holdings, listed=True)
    record = await with_machines(record, estate)
    faults = list(mismatches(spec, record.nodes, list(choices.reserved)))
    applied = {anchor.progress.applied for anchor in earlier.holdings.anchors if anchor.progress}
    # With the same spec, a fleet that is short has only lost nodes, and the next update heals it.
    if len(record.nodes) < spec.nodes.min and applied != {fingerprint(spec)}:
        faults.append(f"it has {len(record.nodes)} nodes, and `nodes` asks for {spec.nodes.min}")
    if faults:
        heading = f"Cannot adopt {record.wish.name}, which does not match the spec:"
        raise FleetError(bulleted(heading, faults, "Describe the fleet as it is, adopt it, then change it."))
    record = replace(
        record, nodes=tuple(replace(node, prepared=not node.is_unfinished) for node in record.nodes)
    )
    if not spec.reservation:
        return record
    record = with_reservations(record, list(choices.reserved), now())
    if record.reservation and record.reservation.kind == "capacity-block":
        offer = choices.reserved.get(record.reservation)
        record = replace(
            record, nodes=tuple(replace(node, offer=offer or node.offer) for node in record.nodes)
        )
    return record


async def adopt(works: Works, earlier: Earlier, choices: Choices) -> Record[CloudSpec]:
    estate = works.estate
    await as_found(works.record, estate, earlier, choices)
    works.progress = replace(works.progress, finished=True)
    async with works.locked("adopt"):
        works.reporter.status(f"adopting {works.wish.name}")
        # A writer that we waited for may have changed the fleet.
        record = await as_found(works.record, estate, replace(earlier, holdings=estate.holdings), choices)
        try:
            await works.fence()
            await estate.restamp(estate.stamp)
            await amend(works, record, None)
            await works.report(works.progress)
            await works.fence()
        except BaseException:
            with suppress(FleetError):
                await _give_back(works, earlier.stamp)
            raise
        return await finish(works, None, await _let_in(works, (await probe(record)).record))


async def _give_back(works: Works, former: Stamp) -> None:
    estate = works.estate
    if await works.regain_lock():
        await estate.look_until_settled()
        # The writer that overtook us may be another adopter, or the owner under a new name.
        former = estate.rival or former
    await estate.restamp(former)


async def _let_in(works: Works, record: Record[CloudSpec]) -> Record[CloudSpec]:
    spec, hosts, logins = record.wish.spec, works.ssh.hosts, endpoints(record)
    if spec.readiness == "cloud":
        return record

    async def install(num: int) -> None:
        await hosts.edit_authorized_keys(logins[num], [record.keys.login, *spec.authorized_keys], [])
        await hosts.write_env(logins[num], record.wish.env)

    done, _ = await each(
        [node.num for node in record.nodes if node.is_running and node.num in logins], install
    )
    if closed := [node for node in record.nodes if node.is_running and node.num not in done]:
        remedy = "If their key was lost with the state, name one they accept in PULUMI_FLEET_IDENTITY_FILE."
        lines = (f"{record.name_of(node)}: {node.reason}" for node in closed)
        works.reporter.warn(bulleted("Adopted, but we cannot log in to these nodes:", lines, remedy))
    return replace(
        record, nodes=tuple(replace(node, needs_repair=node.num not in done) for node in record.nodes)
    )
