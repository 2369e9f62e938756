"""Holds the policy limits that apply to every launch: a create, a failover, a heal or growth for a job."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from fleet_provider.model.capacity import Offer
from fleet_provider.model.wording import dollars, some


@dataclass(frozen=True)
class Limits:
    """The limits are saved with the fleet. A name must match the patterns of every policy file."""

    backends: tuple[tuple[str, ...], ...] = ()
    regions: tuple[tuple[str, ...], ...] = ()
    instance_types: tuple[tuple[str, ...], ...] = ()
    max_price: float | None = None
    """The cap per node. An hourly total is divided by `nodes.max`, so that no mix of launches exceeds it."""

    def allows_backend(self, backend: str) -> bool:
        return all(matches(backend, patterns) for patterns in self.backends)

    def allows_region(self, region: str) -> bool:
        return all(matches(region, patterns) for patterns in self.regions)

    def fault(self, offer: Offer) -> str | None:
        """Returns why policy forbids the offer, in words that follow a count, or None if it is allowed.

        The price cap does not apply to a reservation, which is already paid for.
        """
        if not self.allows_backend(offer.backend):
            return "on a backend that policy forbids"
        if not self.allows_region(offer.region):
            return "in a region that policy forbids"
        if not all(matches(offer.machine.name, patterns) for patterns in self.instance_types):
            return "of a type that policy forbids"
        if self.max_price is None or offer.market == "reserved":
            return None
        if offer.price is None:
            return "of unknown price, which cannot satisfy policy"
        return f"over policy's {dollars(self.max_price)}/h a node" if offer.price > self.max_price else None

    def __str__(self) -> str:
        return "; ".join(self._parts()) or "no limits"

    def _parts(self) -> Iterator[str]:
        lists = {"backends": self.backends, "regions": self.regions, "types": self.instance_types}
        for label, allowed in lists.items():
            yield from (f"{label} {some(patterns) or 'none'}" for patterns in allowed)
        if self.max_price is not None:
            yield f"at most {dollars(self.max_price)}/h a node"


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
