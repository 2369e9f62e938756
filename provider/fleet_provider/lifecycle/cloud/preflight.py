"""Finds out, read-only, whether a cloud fleet's create or update will work, and what it will cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks, could_not_ask
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.keys import keys_for
from fleet_provider.lifecycle.cloud.login_check import check_login
from fleet_provider.lifecycle.cloud.offers import OfferSearch, find_offers
from fleet_provider.lifecycle.cloud.read import probe
from fleet_provider.lifecycle.cloud.recovery.adoption import as_found
from fleet_provider.lifecycle.cloud.recovery.takeover import find_earlier
from fleet_provider.lifecycle.cloud.room import Room
from fleet_provider.lifecycle.cloud.tracker import ResourceTracker, resources_in
from fleet_provider.lifecycle.cloud.update import examine
from fleet_provider.lifecycle.cloud.writer import tagged
from fleet_provider.lifecycle.concurrency import in_thread, now
from fleet_provider.lifecycle.ssh_access import open_ssh
from fleet_provider.lifecycle.stack_plans import StackPlans
from fleet_provider.model.backends import TRAITS
from fleet_provider.model.capacity import Offer, Reservation
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.nodes import Node, free_numbers
from fleet_provider.model.record import FleetRecord, Keys, Scope, is_cloud
from fleet_provider.model.resources import CloudResources
from fleet_provider.planning.launch import failover
from fleet_provider.planning.launch.gateway import GATEWAY_WARNING, PRIVATE_NOTE, needs_gateway
from fleet_provider.planning.launch.placement import admission, place, usable
from fleet_provider.planning.launch.user_data import user_data
from fleet_provider.planning.ownership import judge_in_preview
from fleet_provider.planning.preview.hourly_cost import cost_of, running_offers
from fleet_provider.planning.preview.offline import with_launches
from fleet_provider.planning.preview.plan import BEST_OFFERS, Plan
from fleet_provider.spec import CloudSpec, FleetSpec

_MOST_INSPECTED = 12

Candidate = tuple[Offer, Reservation | None]
_NO_KEY = (
    "Nobody may be able to log in to the adopted nodes: `login` names no key, and a generated key is only in "
    "the state that made the fleet."
)
_WAY_BACK = (
    "To get in, restore that state, or name a key that the nodes accept, such as one of `authorized_keys`, "
    "in `login.identity_file` or PULUMI_FLEET_IDENTITY_FILE. With no such key, only new nodes help: end "
    "these, with their disks, by `pulumi-fleet orphans --delete {fleet}`, then run `pulumi up`."
)


class LaunchPreflight:
    def __init__(self, room: Room, search: OfferSearch, peers: Sequence[Node], checks: Checks) -> None:
        self._room, self._spec, self._search = room, tagged(room.desired), search
        self._peers, self._checks = peers, checks

    async def check(self, plan: Plan, least: int, images: Mapping[str, str], login_key: str) -> Plan:
        spec, search = self._spec, self._search
        options = failover.options(search.shortlist.offers, search.reserved, spec, self._peers, now())
        candidates: list[Candidate] = list(dict.fromkeys((one.offer, one.reservation) for one in options))
        candidates = candidates or [
            (offer, one) for one, offer in search.reserved.items() if one.state == "not-started"
        ]
        if not candidates:
            raise search.nothing_left(spec, plan.fleet)
        free: Mapping[Reservation, int] = {}
        try:
            candidates = await self._working(candidates, plan.launches, images)
        finally:
            # A lack of room is a definite no, even where the network or image could not be asked about.
            if reservations := [reservation for _, reservation in candidates if reservation]:
                free = await self._room.book_places(reservations, least, plan.launches, self._checks)
        # The user data differs by cloud, and a failover must not be the first to find that it is too long.
        nums = free_numbers((node.num for node in self._peers), plan.launches or 1)
        for backend in dict.fromkeys(offer.backend for offer, _ in candidates):
            user_data(spec, login_key, backend, nums)
        best, reservation = candidates[0]
        if spec.readiness == "ssh" and not (spec.options(best.backend).public_ips or spec.login.proxy_jump):
            self._checks.notes.append(PRIVATE_NOTE)
        dearest = max((offer for offer, _ in candidates), key=lambda offer: offer.price or math.inf)
        return replace(
            plan,
            reservation=reservation
            and replace(reservation, available=min(reservation.available, free[reservation])),
            placement=place(spec, best.machine, reservation).reason,
            offers=tuple(offer for offer, _ in candidates[:BEST_OFFERS]),
            offer_count=len(candidates),
            cost_after=cost_of([*running_offers(self._peers), *[best] * plan.launches]),
            cost_at_worst=cost_of([*running_offers(self._peers), *[dearest] * plan.launches]),
        )

    async def _working(
        self, candidates: list[Candidate], count: int, images: Mapping[str, str]
    ) -> list[Candidate]:
        """From the first that works. Each reservation is inspected, as a launch may need the room of all."""
        attempts: list[failover.Attempt] = []
        working: list[Candidate] = []
        for at, (offer, reservation) in enumerate(candidates):
            if failover.is_ruled_out(failover.Try(offer, True, reservation), count, attempts):
                continue
            if len(attempts) == _MOST_INSPECTED and not (reservation or self._room.loses_nodes):
                return candidates[at:]
            try:
                await self._inspect(offer, reservation, count, images.get(failover.image_key(offer)))
            except CloudError as error:
                attempts.append(failover.Attempt(offer, count, error, reservation))
                if failover.is_final(error):
                    break
            else:
                if not reservation:
                    return candidates[at:]
                working.append((offer, reservation))
        if working:
            # One that could not be asked about may work as well.
            doubted = [(failed.offer, failed.reservation) for failed in attempts if _is_doubt(failed.error)]
            return working + doubted
        if all(_is_doubt(failed.error) for failed in attempts):
            raise attempts[0].error
        raise FleetError(failover.table("No launch would work:", attempts))

    async def _inspect(
        self, offer: Offer, reservation: Reservation | None, count: int, image: str | None
    ) -> None:
        cloud = self._room.clouds[offer.backend]
        site = await in_thread(cloud.check_launch, self._spec, offer, reservation, image)
        if site.address_room is not None:
            addresses = self._room.book_addresses(offer, site.address_room, count)
            if needs_gateway(addresses, count, self._peers):
                self._checks.warnings.append(GATEWAY_WARNING)
        self._checks.warnings += site.warnings


def _is_doubt(error: CloudError) -> bool:
    """A region that has answered so far, and has no default VPC, is a definite no."""
    return could_not_ask(error) and error.kind != "region"


async def check_create(
    plan: Plan,
    desired: DesiredFleet[CloudSpec],
    former: FleetRecord[FleetSpec] | None,
    stack: StackPlans,
    checks: Checks,
) -> Plan:
    spec, clouds, keys = tagged(desired), Clouds(desired.spec, desired.config), Keys()
    with checks.asking():
        async with open_ssh(spec, {}):
            keys = keys_for(spec)
        user_data(spec, keys.login, spec.possible_backends[0], range(spec.nodes.target or 1))
    with checks.asking():
        search = await find_offers(clouds, spec)
        checks.warnings += search.warnings
        plan = _with_choices(plan, search)
        _book_name(desired, search.scopes, stack, checks)
        earlier = await find_earlier(clouds, desired, search.scopes, former.id if former else None)
        found = judge_in_preview(desired, earlier, is_replace=former is not None)
        checks.problems += found.problems
        checks.warnings += found.warnings
        checks.notes += found.notes
        for one in earlier:
            if one.kind == "adopted":
                tracker = ResourceTracker(clouds, search.scopes, one.ownership, spec.timeouts.settle)
                adopted = await as_found(
                    FleetRecord(desired, one.ownership.id, "", keys=keys), tracker, one, search
                )
                checks.warnings += await _lockout(adopted)
                return replace(plan, launches=0, offers=(), cost_after=cost_of(running_offers(adopted.nodes)))
        search.require_offers()
        freed = sum((one.resources for one in earlier if one.kind != "foreign"), CloudResources())
        if former and is_cloud(former) and not freed.of(former.id):
            freed += (await resources_in(clouds, search.scopes, former.name)).of(former.id)
        loses_nodes = bool(former and former.present and former.status == "active")
        loses_nodes |= any(one.kind == "twin" and one.resources.alive for one in earlier)
        verdict = admission(spec, list(search.reserved), now(), loses_nodes=loses_nodes)
        if verdict != "launch":
            waits = (
                "`up` waits for its start"
                if verdict == "wait"
                else "the first `up` after its start launches them"
            )
            checks.notes.append(f"the reservation has not started, so there are no nodes yet: {waits}")
        # The machines of most reservations outlive them.
        loses_nodes |= bool(plan.lost)
        room = Room(desired, stack, clouds, search.scopes, freed, loses_nodes)
        plan = await LaunchPreflight(room, search, [], checks).check(plan, spec.nodes.min, {}, keys.login)
        if verdict == "defer":
            return replace(plan, launches=0, cost_after=cost_of([]))
        # A create that loses nothing can wait for a jump host that is still booting.
        if loses_nodes and plan.launches and keys.login and spec.readiness == "ssh":
            await check_login(spec, keys)
    return plan


async def check_update(
    plan: Plan,
    record: FleetRecord[CloudSpec],
    desired: DesiredFleet[CloudSpec],
    stack: StackPlans,
    checks: Checks,
) -> Plan:
    with checks.asking():
        async with open_ssh(desired.spec, record.pins) as ssh:
            found = await examine(ssh, record, desired, checks)
        spec, gone = tagged(desired), {node.num for node in found.leaving}
        staying = [node for node in found.old.present if node.num not in gone]
        plan = replace(
            plan,
            lost=tuple(f"{record.name_of(node)} ({node.instance_id})" for node in found.leaving),
            kept=len(staying),
            # Nodes may have been stopped or started since the state was saved, which is not this change.
            cost_before=cost_of(running_offers(found.old.present)),
            cost_after=cost_of(running_offers(staying)),
        )
        plan = with_launches(plan, spec, found.goal.aim - len(staying))
        if plan.launches:
            clouds = found.tracker.clouds
            search = await find_offers(clouds, spec, record.scopes)
            plan = _with_choices(plan, search)
            held = found.tracker.resources
            alive = {machine.id for machine in held.alive}
            ending = tuple(machine for machine in held.machines if not machine.alive)
            freed = CloudResources(
                ending, tuple(one for one in held.support_resources if one.machine_id not in alive)
            )
            launches = LaunchPreflight(
                Room(desired, stack, clouds, search.scopes, freed), search, staying, checks
            )
            least = found.goal.least - len(staying)
            return await launches.check(plan, least, record.images, found.new.keys.login)
    return plan


def _book_name(
    desired: DesiredFleet[CloudSpec], scopes: Sequence[Scope], stack: StackPlans, checks: Checks
) -> None:
    """Adds a problem if another fleet of the stack has planned the same name in the same place."""
    keys = [
        ("name", desired.name, scope.account, region)
        for scope in scopes
        for region in ([""] if TRAITS[scope.backend].names_span_regions else scope.regions)
    ]
    checks.problems += [
        f"The name is taken by {rival}, in this stack. Give each fleet a `name` of its own."
        for rival in stack.book_whole(desired, keys).values()
    ]


async def _lockout(adopted: FleetRecord[CloudSpec]) -> list[str]:
    """The warning for an adoption whose nodes may not let us in."""
    login, way_back = adopted.desired.spec.login, _WAY_BACK.format(fleet=adopted.desired.name)
    seen = await probe(adopted)
    if seen.probes or not adopted.nodes:
        return []
    if not (login.identity_file or login.private_key):
        return [f"{_NO_KEY} {way_back}"]
    reasons = [node.reason for node in seen.record.nodes if node.status == "unreachable"]
    return [f"We cannot log in to the adopted nodes. {reasons[0]} {way_back}"] if reasons else []


def _with_choices(plan: Plan, search: OfferSearch) -> Plan:
    reservations = list(search.reserved)
    return replace(
        plan,
        reservation=next(iter(usable(reservations, now()) or reservations), None),
        offer_count=len(search.shortlist.offers),
        rejected=search.shortlist.reasons,
    )
