"""Finds out, read-only, whether a cloud fleet's create or update will work, and what it will cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.access import open_ssh
from fleet_provider.lifecycle.checks import Checks, could_not_ask
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.adoption import as_found
from fleet_provider.lifecycle.cloud.estate import Estate
from fleet_provider.lifecycle.cloud.keys import keys_for
from fleet_provider.lifecycle.cloud.shopping import Choices, shop
from fleet_provider.lifecycle.cloud.takeover import find_earlier
from fleet_provider.lifecycle.cloud.update import examine
from fleet_provider.lifecycle.cloud.works import tagged
from fleet_provider.lifecycle.waiting import in_thread, now
from fleet_provider.planning import failover
from fleet_provider.planning.addressing import GATEWAY_WARNING, needs_gateway
from fleet_provider.planning.capacity import Offer, Reservation
from fleet_provider.planning.cost import cost_of, running_offers
from fleet_provider.planning.holdings import Holdings
from fleet_provider.planning.nodes import Node
from fleet_provider.planning.outline import with_launches
from fleet_provider.planning.ownership import judge_in_preview
from fleet_provider.planning.placement import admission, place, room_fault, usable
from fleet_provider.planning.plan import BEST_OFFERS, Plan
from fleet_provider.planning.record import Record
from fleet_provider.planning.refusals import CloudError
from fleet_provider.planning.user_data import user_data
from fleet_provider.planning.wish import Wish
from fleet_provider.planning.wording import counted
from fleet_provider.spec import CloudSpec, FleetSpec

_MOST_INSPECTED = 12


async def check_create(
    plan: Plan, wish: Wish[CloudSpec], former: Record[FleetSpec] | None, checks: Checks
) -> Plan:
    spec, clouds = tagged(wish), Clouds(wish.spec, wish.config)
    with checks.asking():
        async with open_ssh(spec, {}):
            key = keys_for(spec).login
        user_data(spec, key, "gcp" if spec.backends == ("gcp",) else "aws", range(spec.nodes.target))
    with checks.asking():
        choices = await shop(clouds, spec)
        checks.warnings += choices.warnings
        plan = _with_choices(plan, choices)
        earlier = await find_earlier(clouds, wish, choices.scopes, former.id if former else None)
        found = judge_in_preview(wish, earlier, is_replace=former is not None)
        checks.problems += found.problems
        checks.warnings += found.warnings
        checks.notes += found.notes
        for one in earlier:
            if one.kind == "adopted":
                estate = Estate(clouds, choices.scopes, one.stamp, spec.timeouts.settle)
                nodes = (await as_found(Record(wish, one.stamp.id, ""), estate, one, choices)).nodes
                return replace(plan, launches=0, offers=(), cost_after=cost_of(running_offers(nodes)))
        choices.require_offers()
        freed = sum((one.holdings for one in earlier if one.kind != "foreign"), Holdings())
        loses_nodes = bool(former and former.present and former.status == "active")
        loses_nodes |= any(one.kind == "twin" and one.holdings.alive for one in earlier)
        verdict = admission(spec, list(choices.reserved), now(), loses_nodes=loses_nodes)
        if verdict != "launch":
            waits = (
                "`up` waits for its start"
                if verdict == "wait"
                else "the first `up` after its start launches them"
            )
            checks.notes.append(f"the reservation has not started, so there are no nodes yet: {waits}")
        plan = await _Launches(clouds, spec, choices, [], freed, checks).check(plan, spec.nodes.min, {})
        if verdict == "defer":
            return replace(plan, launches=0, cost_after=cost_of([]))
    return plan


async def check_update(plan: Plan, record: Record[CloudSpec], wish: Wish[CloudSpec], checks: Checks) -> Plan:
    with checks.asking():
        async with open_ssh(wish.spec, record.pins) as ssh:
            found = await examine(ssh, record, wish, checks)
        spec, gone = tagged(wish), {node.num for node in found.leaving}
        staying = [node for node in found.old.present if node.num not in gone]
        plan = replace(
            plan,
            lost=tuple(f"{record.name_of(node)} ({node.instance_id})" for node in found.leaving),
            cost_after=cost_of(running_offers(staying)),
        )
        plan = with_launches(plan, spec, found.goal.aim - len(staying))
        if plan.launches:
            clouds = found.estate.clouds
            choices = await shop(clouds, spec, record.scopes)
            plan = _with_choices(plan, choices)
            held = found.estate.holdings
            alive = {machine.id for machine in held.alive}
            ending = tuple(machine for machine in held.machines if not machine.alive)
            freed = Holdings(ending, tuple(one for one in held.fixtures if one.machine_id not in alive))
            launches = _Launches(clouds, spec, choices, staying, freed, checks)
            return await launches.check(plan, found.goal.least - len(staying), record.images)
    return plan


def _with_choices(plan: Plan, choices: Choices) -> Plan:
    reservations = list(choices.reserved)
    return replace(
        plan,
        reservation=next(iter(usable(reservations, now()) or reservations), None),
        offer_count=len(choices.shortlist.offers),
        rejected=choices.shortlist.reasons,
    )


class _Launches:
    """`freed` is what will be gone before the launch."""

    def __init__(
        self,
        clouds: Clouds,
        spec: CloudSpec,
        choices: Choices,
        peers: Sequence[Node],
        freed: Holdings,
        checks: Checks,
    ) -> None:
        self._clouds, self._spec, self._choices = clouds, spec, choices
        self._peers, self._freed, self._checks = peers, freed, checks

    async def check(self, plan: Plan, least: int, images: Mapping[str, str]) -> Plan:
        spec, choices = self._spec, self._choices
        options = failover.options(choices.shortlist.offers, choices.reserved, spec, self._peers, now())
        candidates = list(dict.fromkeys((one.offer, one.reservation) for one in options))
        candidates = candidates or [
            (offer, one) for one, offer in choices.reserved.items() if one.state == "not-started"
        ]
        if not candidates:
            raise choices.nothing_left(spec, plan.fleet)
        self._check_room([one for _, one in candidates if one], least, plan.launches)
        candidates = await self._from_first_that_works(candidates, plan.launches, images)
        best, reservation = candidates[0]
        dearest = max((offer for offer, _ in candidates), key=lambda offer: offer.price or math.inf)
        return replace(
            plan,
            reservation=reservation,
            placement=place(spec, best.machine, reservation).reason,
            offers=tuple(offer for offer, _ in candidates[:BEST_OFFERS]),
            offer_count=len(candidates),
            cost_after=cost_of([*running_offers(self._peers), *[best] * plan.launches]),
            cost_at_worst=cost_of([*running_offers(self._peers), *[dearest] * plan.launches]),
        )

    def _check_room(self, reservations: list[Reservation], least: int, aim: int) -> None:
        if not reservations:
            return
        held = [machine.reservation for machine in self._freed.machines if machine.state != "ended"]
        roomier = [
            replace(one, available=min(one.total, one.available + held.count(one.id))) for one in reservations
        ]
        fault, retry = room_fault(self._spec, roomier, least), self._spec.retry
        if fault and retry and "no-capacity" in retry.on_events and not self._freed.alive:
            could_fit = not room_fault(
                self._spec, [replace(one, available=one.total) for one in roomier], least
            )
            if could_fit:
                self._checks.warnings.append(f"{fault} `up` waits for room as long as `retry` allows.")
                return
        if fault:
            self._checks.problems.append(fault)
        elif room_fault(self._spec, roomier, aim):
            self._checks.warnings.append(
                f"The reservation lacks room for all {counted(aim, 'node')}, so fewer are launched."
            )

    async def _from_first_that_works(
        self, candidates: list[tuple[Offer, Reservation | None]], count: int, images: Mapping[str, str]
    ) -> list[tuple[Offer, Reservation | None]]:
        attempts: list[failover.Attempt] = []
        for at, (offer, reservation) in enumerate(candidates):
            if failover.is_ruled_out(failover.Try(offer, True, reservation), count, attempts):
                continue
            if len(attempts) == _MOST_INSPECTED:
                return candidates[at:]
            try:
                await self._inspect(offer, reservation, count, images.get(failover.image_key(offer)))
            except CloudError as error:
                attempts.append(failover.Attempt(offer, count, error, reservation))
                if failover.is_final(error):
                    break
            else:
                return candidates[at:]
        if all(could_not_ask(attempt.error) for attempt in attempts):
            raise attempts[0].error
        raise FleetError(failover.table("No launch would work:", attempts))

    async def _inspect(
        self, offer: Offer, reservation: Reservation | None, count: int, image: str | None
    ) -> None:
        site = await in_thread(self._clouds[offer.backend].inspect, self._spec, offer, reservation, image)
        freed = sum(one.kind == "address" and one.region == offer.region for one in self._freed.fixtures)
        if needs_gateway(
            None if site.address_room is None else site.address_room + freed, count, self._peers
        ):
            self._checks.warnings.append(GATEWAY_WARNING)
        self._checks.warnings += site.warnings
