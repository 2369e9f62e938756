"""Checks that a launch fits the reservations and the address quota that a stack's fleets share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.tracker import resources_in
from fleet_provider.lifecycle.stack_plans import Key, StackPlans, Supply
from fleet_provider.model.capacity import Offer, Reservation
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.record import Scope
from fleet_provider.model.resources import CloudResources
from fleet_provider.model.wording import counted, some
from fleet_provider.planning.launch.placement import free_places, places_held, room_fault, spread
from fleet_provider.planning.ownership import owner_prefix
from fleet_provider.spec import CloudSpec


@dataclass(frozen=True)
class Room:
    desired: DesiredFleet[CloudSpec]
    stack: StackPlans
    clouds: Clouds
    scopes: Sequence[Scope]
    freed: CloudResources
    """The resources that the fleet gives up before the launch."""
    loses_nodes: bool = False
    """Whether existing nodes end before the launch, in any cloud or region."""

    async def book_places(
        self, reservations: Sequence[Reservation], least: int, aim: int, checks: Checks
    ) -> dict[Reservation, int]:
        """Books the launch's places. Returns how many of each reservation the earlier plans left free."""
        spec, held = self.desired.spec, places_held(self.freed.machines)
        by_key = {_key(reservation): reservation for reservation in reservations}
        supplies = {
            key: Supply(free_places(found), min(held[found.id], found.total - free_places(found)))
            for key, found in by_key.items()
        }
        rooms = self.stack.book(
            self.desired,
            supplies,
            lambda rooms: spread(rooms, least, aim, cluster=spec.placement == "cluster"),
        )
        left = list(rooms.values())
        fault = room_fault(spec, reservations, least, left)
        if fault and self._may_wait(reservations, least):
            checks.warnings.append(f"{fault} `up` waits for room as long as `retry` allows.")
        elif fault:
            steps = await self._two_steps(reservations)
            checks.problems.append(" ".join([fault, *self._spent(reservations), *steps]))
        elif room_fault(spec, reservations, aim, left):
            short = f"The reservation lacks room for all {counted(aim, 'node')}, so fewer are launched."
            checks.warnings.append(" ".join([short, *self._spent(reservations)]))
        return {found: max(rooms[key] - supplies[key].freed, 0) for key, found in by_key.items()}

    def book_addresses(self, offer: Offer, free: int, count: int) -> int:
        """Returns how many public addresses the fleet can have. With too few for all, it takes one."""
        account = next(scope.account for scope in self.scopes if scope.backend == offer.backend)
        key = ("addresses", account, offer.region)
        freed = sum(
            held.kind == "address" and held.region == offer.region for held in self.freed.support_resources
        )

        def choose(rooms: Mapping[Key, int]) -> dict[Key, int]:
            return {key: count if rooms[key] >= count else min(rooms[key], 1)}

        return self.stack.book(self.desired, {key: Supply(free, freed)}, choose)[key]

    def _taken_by_others(self, reservation: Reservation) -> Counter[str]:
        return Counter(self.stack.taken_by_others(self.desired, _key(reservation)))

    def _may_wait(self, reservations: Sequence[Reservation], least: int) -> bool:
        """Returns whether `retry` may wait for others to free places.

        Places that this change has planned will not come free, and no node is ended in the hope of room.
        """
        retry = self.desired.spec.retry
        if not retry or "no-capacity" not in retry.on_events or self.loses_nodes or self.freed.alive:
            return False
        emptied = [found.total - self._taken_by_others(found).total() for found in reservations]
        return not room_fault(self.desired.spec, reservations, least, emptied)

    def _spent(self, reservations: Sequence[Reservation]) -> Iterator[str]:
        if taken := sum(map(self._taken_by_others, reservations), Counter[str]()):
            shares = some(f"{count:,} for {fleet}" for fleet, count in taken.items())
            yield f"This change has already planned places in it: {shares}."

    async def _two_steps(self, reservations: Sequence[Reservation]) -> list[str]:
        """Returns advice if another fleet of the stack holds places, which this change may yet free."""
        seen = CloudResources()
        with suppress(FleetError):
            seen = await resources_in(self.clouds, self.scopes, None)
        own = {machine.ownership.id for machine in self.freed.machines}
        holders = Counter[str]()
        for ownership in seen.ownerships:
            is_other = ownership.owner_key != self.desired.owner.key and ownership.id not in own
            if is_other and ownership.owner.startswith(owner_prefix(self.desired)):
                held = places_held(seen.of(ownership.id).machines)
                holders += Counter({ownership.fleet: sum(held[found.id] for found in reservations)})
        if not holders:
            return []
        shares = some(f"{fleet} holds {count:,}" for fleet, count in holders.items())
        return [
            f"In this stack, {shares}. Pulumi does not wait for one fleet to free places before it changes "
            f"another, so pass them on in two steps: first shrink, move or remove {some(holders)} and run "
            f"`pulumi up`, then make this change to {self.desired.name}."
        ]


def _key(reservation: Reservation) -> Key:
    return "reservation", reservation.id
