"""Tracks the hosts and capacity that the plans of one `pulumi` command have booked so far.

Pulumi starts on a fleet as soon as it is planned, so a later plan may see an earlier one half carried out:
its old nodes gone, or its new ones there. Room is therefore counted from the first plan's look, which came
before any of that. What a fleet frees is never counted for another, as Pulumi does not wait for it.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from fleet_provider.model.desired import DesiredFleet
from fleet_provider.planning.redaction import hidden
from fleet_provider.spec import FleetSpec

Key = tuple[object, ...]
"""Names a thing that fleets share, such as a reservation or a host."""


@dataclass(frozen=True)
class Supply:
    """The room that one plan saw in a shared thing."""

    free: int
    freed: int = 0
    """What the fleet itself gives back before it takes any."""


@dataclass(frozen=True)
class _Booking:
    fleet: str
    taken: int
    freed: int = 0

    @property
    def growth(self) -> int:
        return max(self.taken - self.freed, 0)


class StackPlans:
    """Each provider process has one, for all its threads. A fleet's later plan replaces its earlier one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free_at_first: dict[Key, int] = {}
        self._bookings: dict[Key, dict[str, _Booking]] = defaultdict(dict)

    def book(
        self,
        desired: DesiredFleet[FleetSpec],
        supplies: Mapping[Key, Supply],
        choose: Callable[[Mapping[Key, int]], Mapping[Key, int]],
    ) -> dict[Key, int]:
        """Returns the room that the fleet has in each, and books what `choose` takes of that."""
        with self._lock:
            freed, rooms = {}, {}
            for key, supply in supplies.items():
                earlier = self._bookings[key].get(desired.owner.key)
                freed[key] = max(earlier.freed if earlier else 0, supply.freed)
                spent = sum(booking.growth for booking in self._others(desired, key))
                left = self._free_at_first.setdefault(key, supply.free) - spent + freed[key]
                # Someone outside the stack may have taken room since the first look.
                rooms[key] = max(min(left, supply.free + supply.freed), 0)
            taken = choose(rooms)
            for key in supplies:
                self._bookings[key][desired.owner.key] = _Booking(
                    _name(desired), taken.get(key, 0), freed[key]
                )
            return rooms

    def book_whole(self, desired: DesiredFleet[FleetSpec], keys: Iterable[Key]) -> dict[Key, str]:
        """Books things that only one fleet can have. Returns those that another fleet has, with its name."""
        with self._lock:
            rivals = {}
            for key in keys:
                if others := self._others(desired, key):
                    rivals[key] = others[0].fleet
                else:
                    self._bookings[key][desired.owner.key] = _Booking(_name(desired), 1)
            return rivals

    def taken_by_others(self, desired: DesiredFleet[FleetSpec], key: Key) -> dict[str, int]:
        """Returns how much of it each other fleet has booked."""
        with self._lock:
            return {booking.fleet: booking.taken for booking in self._others(desired, key) if booking.taken}

    def cancel(self, desired: DesiredFleet[FleetSpec]) -> None:
        """Drops the bookings of a plan that is refused."""
        with self._lock:
            for bookings in self._bookings.values():
                bookings.pop(desired.owner.key, None)

    def _others(self, desired: DesiredFleet[FleetSpec], key: Key) -> list[_Booking]:
        return [booking for owner, booking in self._bookings[key].items() if owner != desired.owner.key]


def _name(desired: DesiredFleet[FleetSpec]) -> str:
    """Returns the fleet's name, and its resource's if that differs, since two fleets may ask for one name."""
    name, resource = hidden(desired.name, desired.secrets), desired.owner.resource
    return name if desired.spec.name in (None, resource) else f"{name} (the resource {resource})"
