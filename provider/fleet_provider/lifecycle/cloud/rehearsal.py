"""Goes through a launch without making it: is there room, and would its network and image do?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks, could_not_ask
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.shopping import Choices
from fleet_provider.lifecycle.waiting import in_thread, now
from fleet_provider.planning import failover
from fleet_provider.planning.addressing import GATEWAY_WARNING, PRIVATE_NOTE, needs_gateway
from fleet_provider.planning.capacity import Offer, Reservation
from fleet_provider.planning.cost import cost_of, running_offers
from fleet_provider.planning.holdings import Holdings
from fleet_provider.planning.machines import has_public_ips
from fleet_provider.planning.nodes import Node
from fleet_provider.planning.placement import place, room_fault
from fleet_provider.planning.plan import BEST_OFFERS, Plan
from fleet_provider.planning.refusals import CloudError
from fleet_provider.planning.wording import counted
from fleet_provider.spec import CloudSpec

_MOST_INSPECTED = 12


class Rehearsal:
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
        if spec.readiness == "ssh" and not (has_public_ips(spec, best.backend) or spec.login.proxy_jump):
            self._checks.notes.append(PRIVATE_NOTE)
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
        fault = room_fault(self._spec, roomier, least)
        if fault and self._may_wait_for_room(reservations, least):
            self._checks.warnings.append(f"{fault} `up` waits for room as long as `retry` allows.")
        elif fault:
            self._checks.problems.append(fault)
        elif room_fault(self._spec, roomier, aim):
            self._checks.warnings.append(
                f"The reservation lacks room for all {counted(aim, 'node')}, so fewer are launched."
            )

    def _may_wait_for_room(self, reservations: list[Reservation], least: int) -> bool:
        """Others may free their places. No node is given up on that hope."""
        retry, emptied = self._spec.retry, [replace(one, available=one.total) for one in reservations]
        if not retry or "no-capacity" not in retry.on_events or self._freed.alive:
            return False
        return not room_fault(self._spec, emptied, least)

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
        # A region that has answered so far, and has no default VPC, is a definite no.
        if all(could_not_ask(one.error) and one.error.kind != "region" for one in attempts):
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
