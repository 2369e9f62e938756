"""Computes what fleets and volumes have cost, from the journal."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from datetime import datetime

from fleet_provider.model.backends import TRAITS
from fleet_provider.planning.journal.entries import (
    POWER_EVENTS,
    JournalEntry,
    Rate,
    still_open,
    without_repeats,
)
from fleet_provider.planning.journal.volume_entries import DELETED, VOLUME_EVENTS
from fleet_provider.planning.preview.hourly_cost import HOURS_PER_MONTH

_DISK_PRICES: dict[str, float] = {backend: traits.disk_price for backend, traits in TRAITS.items()}


@dataclass(frozen=True)
class Spend:
    """Node-hours and dollars. The four fields after `hours` are parts of it."""

    hours: float = 0.0
    reserved_hours: float = 0.0
    unpriced_hours: float = 0.0
    doubtful_hours: float = 0.0
    """Hours in which the machine stopped at an unknown time."""
    unpriced_reserved_hours: float = 0.0
    compute: float = 0.0
    reserved: float = 0.0
    """What the reserved hours are worth. It is billed with the reservation, so `compute` leaves it out."""
    disks: float = 0.0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class FleetSpend:
    """The spend of one fleet. A fleet that was replaced, or deleted and made again, counts as one."""

    fleet: str
    stack: str
    tags: Mapping[str, str]
    deleted: bool
    spend: Spend


@dataclass(frozen=True)
class VolumeSpend(FleetSpend):
    """The spend of one volume, which is all in `spend.disks`. `fleet` is the volume's name."""

    size_gb: float
    is_priced: bool
    """False if the price of some of its hours is unknown."""


def spending(entries: Iterable[JournalEntry], since: datetime, until: datetime) -> list[FleetSpend]:
    """Returns each fleet's spend, the dearest first. A machine with no recorded stop runs up to `until`."""
    ordered = without_repeats(entries)
    machines: dict[str, list[JournalEntry]] = defaultdict(list)
    tags: dict[tuple[str, str], Mapping[str, str]] = {}
    deleted: dict[tuple[str, str], bool] = {}
    for entry in ordered:
        if entry.machine and entry.event in POWER_EVENTS:
            machines[entry.machine].append(entry)
        if entry.event in ("created", "updated", "started"):
            tags[_fleet(entry)], deleted[_fleet(entry)] = entry.tags, False
        elif entry.event in ("deleted", "gone") or entry.detail.startswith("create: "):
            deleted[_fleet(entry)] = True
    deleted |= dict.fromkeys(map(_fleet, still_open(ordered)), False)
    totals: dict[tuple[str, str], Spend] = defaultdict(Spend)
    for life in machines.values():
        for entry, spend in _stretches(life, since, until):
            totals[_fleet(entry)] += spend
    fleets = (FleetSpend(*key, tags[key], deleted[key], spend) for key, spend in totals.items())
    return sorted(
        fleets,
        key=lambda total: (
            -total.spend.compute - total.spend.reserved,
            -total.spend.hours,
            total.fleet,
            total.stack,
        ),
    )


def volume_spending(entries: Iterable[JournalEntry], since: datetime, until: datetime) -> list[VolumeSpend]:
    """Returns each volume's spend, the dearest first. Each entry's price holds until the next entry."""
    lives: dict[tuple[str, str], list[JournalEntry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.time):
        if entry.event in VOLUME_EVENTS:
            lives[entry.fleet_id, entry.stack].append(entry)
    totals = []
    for life in lives.values():
        ends = [*(min(entry.time, until) for entry in life[1:]), until]
        billed = [
            (entry, entry.rate, hours)
            for entry, end in zip(life, ends, strict=True)
            if entry.rate and entry.event != DELETED
            if (hours := (end - max(entry.time, since)).total_seconds() / 3600) > 0
        ]
        if billed:
            last, rate, _ = billed[-1]
            spend = Spend(disks=sum((rate.price or 0) * hours for _, rate, hours in billed))
            is_priced = all(rate.price is not None for _, rate, _ in billed)
            deleted = life[-1].event == DELETED
            totals.append(VolumeSpend(*_fleet(last), last.tags, deleted, spend, rate.disk_gb or 0, is_priced))
    return sorted(totals, key=lambda total: (-total.spend.disks, total.fleet, total.stack))


def by_tag(fleets: Sequence[FleetSpend]) -> dict[tuple[str, str], Spend]:
    totals: dict[tuple[str, str], Spend] = defaultdict(Spend)
    for fleet in fleets:
        for tag in fleet.tags.items():
            totals[tag] += fleet.spend
    return dict(sorted(totals.items()))


def _fleet(entry: JournalEntry) -> tuple[str, str]:
    return entry.fleet, entry.stack


def _stretches(
    life: Sequence[JournalEntry], since: datetime, until: datetime
) -> Iterator[tuple[JournalEntry, Spend]]:
    """Yields the spend between each two entries of a machine, with the start entry that has its rate."""
    start: JournalEntry | None = None
    for entry, following in zip(life, [*life[1:], None], strict=True):
        if entry.event != "stopped":
            start = entry if entry.event == "started" else None
        end = min(following.time, until) if following else until
        hours = (end - max(entry.time, since)).total_seconds() / 3600
        if start and start.rate and hours > 0:
            yield start, _disk(start.rate, hours)
            if entry is start:
                doubtful = following is not None and (following.late or following.event == "started")
                yield start, _running(start.rate, hours, doubtful)


def _disk(rate: Rate, hours: float) -> Spend:
    return Spend(disks=(rate.disk_gb or 0) * _DISK_PRICES.get(rate.backend, 0) * hours / HOURS_PER_MONTH)


def _running(rate: Rate, hours: float, doubtful: bool) -> Spend:
    spend = Spend(hours=hours, doubtful_hours=hours if doubtful else 0.0)
    unpriced, amount = 0.0 if rate.price else hours, hours * (rate.price or 0)
    if rate.market == "reserved":
        return replace(spend, reserved_hours=hours, unpriced_reserved_hours=unpriced, reserved=amount)
    return replace(spend, unpriced_hours=unpriced, compute=amount)
