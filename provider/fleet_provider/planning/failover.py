"""In what order to ask for machines, and what each refusal rules out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from fleet_provider.planning.capacity import Offer
from fleet_provider.planning.refusals import CloudError
from fleet_provider.planning.wording import bulleted
from fleet_provider.spec import Retry

_SHORTAGES = ("capacity", "quota", "cloud-quota", "reservation")
# All the numbers of one request are kept in a tag, as runs such as 0-3,7.
_MOST_RUNS = 40


@dataclass(frozen=True)
class Try:
    offer: Offer
    whole: bool
    """All that is still wanted or nothing, rather than whatever can be had."""


@dataclass(frozen=True)
class Attempt:
    offer: Offer
    count: int
    error: CloudError


def tries(offers: Sequence[Offer], *, cluster: bool) -> Iterator[Try]:
    """A cluster would rather be whole anywhere than short; another fleet spreads before it pays more."""
    tiers = [offers] if cluster else [list(tier) for _, tier in groupby(offers, _product)]
    for tier in tiers:
        if cluster or len(tier) > 1:
            yield from (Try(offer, whole=True) for offer in tier)
        yield from (Try(offer, whole=False) for offer in tier)


def is_ruled_out(offer: Offer, at_least: int, attempts: Iterable[Attempt]) -> bool:
    return any(_rules_out(attempt, offer, at_least) for attempt in attempts)


def _rules_out(attempt: Attempt, offer: Offer, at_least: int) -> bool:
    tried, kind = attempt.offer, attempt.error.kind
    if tried.backend != offer.backend:
        return False
    if kind == "credentials":
        return True
    if kind in ("region", "permission", "transient"):
        return tried.region == offer.region
    if (tried.machine, tried.market) != (offer.machine, offer.market):
        return False
    if kind == "not-offered":
        return tried.zone == offer.zone
    # A smaller request may fit where a larger one did not.
    place = {"cloud-quota": True, "quota": tried.region == offer.region}.get(kind, tried.zone == offer.zone)
    return place and at_least >= attempt.count


def is_final(error: CloudError) -> bool:
    return error.kind in ("request", "conflict", "in-use")


def worth_retrying(retry: Retry | None, attempts: Sequence[Attempt]) -> bool:
    return retry is not None and any(_event(attempt.error) in retry.on_events for attempt in attempts)


def _event(error: CloudError) -> str | None:
    if error.kind in _SHORTAGES:
        return "interruption" if isinstance(error, DiedStarting) and error.spot else "no-capacity"
    return "error" if error.kind == "transient" else None


class DiedStarting(CloudError):
    """The cloud accepted a launch and then took machines back."""

    def __init__(self, reason: str, *, spot: bool) -> None:
        super().__init__("capacity", "DiedWhileStarting", reason)
        self.spot = spot


def one_request(nums: Sequence[int]) -> tuple[int, ...]:
    starts = [at for at, num in enumerate(nums) if at == 0 or nums[at - 1] != num - 1]
    return tuple(nums[: starts[_MOST_RUNS]] if len(starts) > _MOST_RUNS else nums)


def table(heading: str, attempts: Sequence[Attempt]) -> str:
    cells = [
        (f"{one.offer.backend} {one.offer.zone}", f"{one.count} x {one.offer.machine.name}", one.offer.market)
        for one in attempts
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rows = (
        "  ".join([*(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), str(attempt.error)])
        for row, attempt in zip(cells, attempts, strict=True)
    )
    return bulleted(heading, rows)


def _product(offer: Offer) -> tuple[object, ...]:
    return offer.backend, offer.region, offer.machine, offer.market
