"""The entries of the journal.

Starts and stops are facts with the cloud's own times. Several people may record the same one, so
`without_repeats` is applied on reading, and a writer never needs to read.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from fleet_provider.model.identity import digest
from fleet_provider.planning.redaction import MASK

POWER_EVENTS = ("started", "stopped", "ended")


@dataclass(frozen=True)
class Rate:
    backend: str
    machine_type: str
    market: str
    price: float | None
    disk_gb: float | None


@dataclass(frozen=True)
class JournalEntry:
    time: datetime
    recorded: datetime
    event: str
    fleet: str
    fleet_id: str
    stack: str
    """organization/project/stack"""
    resource: str
    by: str | None = None
    """The user who did it. None if it was only observed."""
    node: int | None = None
    machine: str | None = None
    """A name for a cloud machine that stays the same when another fleet adopts it."""
    detail: str = ""
    late: bool = False
    """True if `time` is only when it was noticed, and it happened at some time before."""
    rate: Rate | None = None
    tags: Mapping[str, str] = field(default_factory=dict)

    def ended_by(self, time: datetime) -> "JournalEntry":
        """Returns the entry which says that this machine was found to be gone at `time`."""
        return replace(
            self, time=time, recorded=time, event="ended", by=None, detail="", late=True, rate=None, tags={}
        )


def hidden_machine(machine: str) -> str:
    """Returns a stand-in for a machine's name, for when its account, zone or id holds a secret.

    A GCP id, for one, holds the fleet's name.
    """
    place, _, name = machine.rpartition("/")
    return machine if machine.startswith(MASK) else f"{MASK}/{digest(place)}/{digest(name)}"


def machine_key(machine: str) -> str:
    """Returns one key for a machine's id, for its name in the journal, and for its hidden name."""
    return hidden_machine(machine).rpartition("/")[2]


def without_repeats(entries: Iterable[JournalEntry]) -> list[JournalEntry]:
    """Returns the entries in order of time, with each start, stop and end once, and with late prices."""
    kept: list[JournalEntry] = []
    latest: dict[str, int] = {}
    starts: dict[tuple[str, str, datetime], int] = {}
    ordered = sorted(_hidden_alike(list(entries)), key=_order)
    for entry in ordered:
        if entry.event in ("deleted", "gone"):
            # End the fleet's open machines. One may be a job's node that ended itself and was in no state.
            for last in still_open(kept[at] for at in latest.values() if kept[at].fleet_id == entry.fleet_id):
                latest[last.machine or ""] = len(kept)
                kept.append(last.ended_by(entry.time))
        elif entry.machine and entry.event in POWER_EVENTS:
            at = latest.get(entry.machine)
            if entry.event == "started":
                at = starts.setdefault((entry.machine, entry.fleet_id, entry.time), len(kept))
            elif at is not None and kept[at].fleet_id != entry.fleet_id:
                continue  # A fleet's former owner has no say over what was adopted from it.
            if at is not None and at < len(kept) and kept[at].event in (entry.event, "ended"):
                if kept[at].event == entry.event and entry.by and not kept[at].by:
                    kept[at] = replace(kept[at], by=entry.by)
                continue
            latest[entry.machine] = len(kept)
        kept.append(entry)
    return list(_with_late_prices(kept, ordered))


def still_open(ordered: Iterable[JournalEntry]) -> list[JournalEntry]:
    """Returns the last start or stop of each machine that has not ended."""
    last = {entry.machine: entry for entry in ordered if entry.machine and entry.event in POWER_EVENTS}
    return [entry for entry in last.values() if entry.event != "ended"]


def _hidden_alike(entries: list[JournalEntry]) -> Iterator[JournalEntry]:
    """Hides a fleet's or a machine's name in every entry if any entry hides it, so that they still match."""
    fleets = {entry.fleet_id: entry.fleet for entry in entries if entry.fleet == entry.resource}
    machines = {entry.machine for entry in entries if entry.machine and entry.machine.startswith(MASK)}
    for entry in entries:
        fleet = fleets.get(entry.fleet_id, entry.fleet) if entry.fleet_id else entry.fleet
        machine = entry.machine
        if machine and machines and hidden_machine(machine) in machines:
            machine = hidden_machine(machine)
        is_alike = (fleet, machine) == (entry.fleet, entry.machine)
        yield entry if is_alike else replace(entry, fleet=fleet, machine=machine)


def _with_late_prices(kept: list[JournalEntry], ordered: list[JournalEntry]) -> Iterator[JournalEntry]:
    """Gives an unpriced start the price of a repeat of it, or else the latest price of its machine.

    A user may set `prices` long after a machine has started.
    """
    prices = [(entry, entry.rate.price) for entry in ordered if entry.rate and entry.rate.price]
    of_start = {(entry.machine, entry.time): price for entry, price in reversed(prices)}
    of_machine = {entry.machine: of_start[entry.machine, entry.time] for entry, _ in prices}
    for entry in kept:
        if entry.rate and not entry.rate.price and entry.machine and entry.machine in of_machine:
            price = of_start.get((entry.machine, entry.time), of_machine[entry.machine])
            yield replace(entry, rate=replace(entry.rate, price=price))
        else:
            yield entry


def _order(entry: JournalEntry) -> tuple[datetime, int, datetime]:
    return entry.time, POWER_EVENTS.index(entry.event) if entry.event in POWER_EVENTS else 3, entry.recorded
