"""Where a fleet's lock is placed, and what a new holder must see before it trusts the cloud's lists."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from fleet_provider.model.record import Scope
from fleet_provider.model.resources import CloudResources, Machine, SupportResource
from fleet_provider.spec import Backend

_TOKEN_DIGITS = 8
_MOST_LAUNCHES = 8
LAGGING_SETTLES = 5
"""A list can lag behind a launch for this many times `timeouts.settle`."""


@dataclass(frozen=True)
class Home:
    """The place of the lock. Every writer works it out from the cloud, so all agree whatever their state."""

    backend: Backend
    region: str
    network: str = ""


def home_anchor(held: CloudResources) -> SupportResource | None:
    """Returns the anchor that stays for the fleet's whole life. Without it, the fleet has been destroyed."""
    first = (anchor for anchor in held.anchors if anchor.progress and not anchor.progress.secondary)
    return min(first, key=lambda anchor: (anchor.backend, anchor.region), default=None)


def home_of(held: CloudResources, locks: Iterable[SupportResource], scopes: Sequence[Scope]) -> Home:
    """Returns the lock's place: beside the home anchor, or where an update would make that again."""
    anchor = home_anchor(held)
    for beside in (anchor,) if anchor else (*locks, *held.anchors):
        return Home(beside.backend, beside.region, beside.network)
    places = [(machine.backend, machine.region) for machine in held.alive]
    return Home(*min(places, default=(scopes[0].backend, scopes[0].regions[0])))


def launches_among(machines: Iterable[Machine], tokens: Collection[str]) -> tuple[tuple[str, int], ...]:
    """Returns what a writer records on the anchor about its launches."""
    counts = Counter(machine.launch[:_TOKEN_DIGITS] for machine in machines if machine.launch in tokens)
    return tuple(counts.items())[-_MOST_LAUNCHES:]


def lacks_a_launch(held: CloudResources, known: Iterable[Machine], now: float, settle: float) -> bool:
    """Whether the last writer has just launched machines that we do not yet know as prepared or ended."""
    anchor = home_anchor(held)
    if not anchor or not anchor.progress or now - anchor.progress.beat > LAGGING_SETTLES * settle:
        return False
    counts = Counter(
        machine.launch[:_TOKEN_DIGITS] for machine in known if machine.prepared or not machine.alive
    )
    return any(counts[token] < count for token, count in anchor.progress.launches)
