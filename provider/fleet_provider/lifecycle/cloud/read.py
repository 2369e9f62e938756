"""Finds a fleet's machines by their tags, and looks at each."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.offers import offers_of
from fleet_provider.lifecycle.cloud.tracker import Estate
from fleet_provider.lifecycle.concurrency import each, in_thread, now
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.model.capacity import Backend
from fleet_provider.model.desired import Wish
from fleet_provider.model.nodes import Node, in_order, numbered
from fleet_provider.model.observation import Observation
from fleet_provider.model.record import Record
from fleet_provider.planning.launch.machines import (
    is_machine_of,
    missing,
    node_of,
    unlisted,
    with_machine,
    with_reservations,
)
from fleet_provider.planning.nodes.hardware import with_survey
from fleet_provider.spec import CloudSpec


async def observe(record: Record[CloudSpec], reporter: Reporter, *, patient: bool) -> Observation[CloudSpec]:
    estate = await open_estate(record, record.wish, patient=patient)
    record = await with_reservation(await with_machines(record, estate), estate, reporter)
    attempts = Pending.of(record).attempts()
    own = (record.applied, *(attempts.digests if attempts else ()))
    foreign = [
        one.progress.applied
        for one in estate.holdings.anchors
        if one.progress and one.progress.applied not in own
    ]
    if foreign:
        record = replace(record, applied=foreign[0], overwritten=True)
    may_be_empty = record.wish.spec.nodes.min == 0 or record.status != "active"
    is_gone = not estate.holdings and estate.is_settled and not may_be_empty
    return replace(await probe(record), is_gone=is_gone)


async def open_estate(record: Record[CloudSpec], wish: Wish[CloudSpec], *, patient: bool = True) -> Estate:
    """With the credentials and time limits of `wish`. A patient look waits for what the lists lack."""
    clouds = Clouds(wish.spec, wish.config)
    await clouds.verify(record.scopes, record.wish.name)
    estate = Estate(clouds, record.scopes, record.stamp, wish.spec.timeouts.settle)
    estate.expect(node.instance_id or "" for node in record.present)
    estate.expect(name for _, name in record.firewalls)
    await (estate.look_until_settled() if patient else estate.look(everywhere=True))
    return estate


async def with_machines(record: Record[CloudSpec], estate: Estate) -> Record[CloudSpec]:
    """By the cloud's API alone. Machines that carry our id join the record, whoever launched them."""
    nodes = [_as_listed(node, estate) for node in record.nodes]
    known = {node.instance_id for node in nodes if node.status != "missing"}
    found = [machine for machine in estate.standing if machine.alive and machine.id not in known]
    offers = await offers_of(estate.clouds, record.wish.spec, found)
    used = {node.num for node in nodes if node.status != "missing"}
    nums = numbered(found, {machine: machine.num for machine in found if machine.num not in used}, used)
    nodes = [node for node in nodes if node.status != "missing" or node.num not in nums.values()]
    nodes += [replace(node_of(one, offers[one.id], record.wish.spec), num=nums[one]) for one in found]
    record = replace(record, nodes=in_order(await with_host_keys(nodes, estate)))
    return replace(record, firewalls=firewalls_of(estate)) if estate.is_settled else record


def firewalls_of(estate: Estate) -> tuple[tuple[Backend, str], ...]:
    return tuple(sorted((anchor.backend, anchor.id) for anchor in estate.holdings.anchors))


async def with_reservation(
    record: Record[CloudSpec], estate: Estate, reporter: Reporter
) -> Record[CloudSpec]:
    reference = record.wish.spec.reservation
    if not reference:
        return record
    (scope,) = record.scopes
    try:
        found = await in_thread(estate.clouds[scope.backend].reservations, reference, scope.regions)
    except FleetError as error:
        reporter.warn(f"Could not look up the reservation {reference}, so its saved state stands. {error}")
        return record
    return with_reservations(record, found, now())


async def probe(record: Record[CloudSpec], nums: Collection[int] | None = None) -> Observation[CloudSpec]:
    """Logs in to the running nodes, unless `readiness` says that we cannot."""
    running = {node.num for node in record.nodes if node.is_running and (nums is None or node.num in nums)}
    logins = {num: login for num, login in endpoints(record).items() if num in running}
    if record.wish.spec.readiness == "cloud" or not logins:
        return Observation(record)
    async with open_ssh(record.wish.spec, record.pins) as ssh:
        surveys, failures = await each(logins, lambda num: ssh.hosts.look(logins[num]))

        def seen(node: Node, login: Endpoint) -> Node:
            node = replace(node, port=ssh.connections.resolve(login)[1])
            if node.num in failures:
                return replace(node, status="unreachable", reason=str(failures[node.num]))
            # A key that was first seen belongs to the machine, whose address may change.
            pin = ssh.connections.pins.get(ssh.connections.pin_name(login))
            return replace(
                with_survey(node, surveys[node.num]), host_keys=node.host_keys or ((pin,) if pin else ())
            )

        nodes = tuple(seen(node, logins[node.num]) if node.num in logins else node for node in record.nodes)
    return Observation(replace(record, nodes=nodes), surveys)


def _as_listed(node: Node, estate: Estate) -> Node:
    name = node.instance_id or ""
    if name in estate.unlisted:
        return unlisted(node)
    if machine := estate.machines.get(name):
        is_same = is_machine_of(node, machine)
        return with_machine(node, machine) if is_same else missing(node, "it was launched anew")
    if adopter := estate.strangers.get(name):
        return missing(node, f"it now belongs to {adopter.owner or 'another stack'}")
    return missing(node, "the cloud no longer lists it")


async def with_host_keys(nodes: Sequence[Node], estate: Estate) -> list[Node]:
    lacking = [node.instance_id or "" for node in nodes if node.is_running and not node.host_keys]
    machines = [estate.machines[name] for name in lacking if name in estate.machines]
    keys, _ = await each(
        machines, lambda one: in_thread(estate.clouds[one.backend].host_keys, one), at_once=16
    )
    by_id = {machine.id: found for machine, found in keys.items()}
    return [replace(node, host_keys=by_id.get(node.instance_id or "", node.host_keys)) for node in nodes]
