"""The entries of the journal.

Starts and stops are facts with the cloud's own times. Several people may record the same one, so
`without_repeats` is applied on reading, and a writer never needs to read.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

POWER_EVENTS = ("started", "stopped", "ended")


@dataclass(frozen=True)
class Rate:
    backend: str
    machine_type: str
    market: str
    price: float | None
    disk_gb: float | None


@dataclass(frozen=True)
class Entry:
    time: datetime
    recorded: datetime
    event: str
    fleet: str
    fleet_id: str
    stack: str
    """organization/project/stack"""
    resource: str
    by: str | None = None
    """None for what was only observed."""
    node: int | None = None
    machine: str | None = None
    """Names a cloud machine whichever fleet holds it."""
    detail: str = ""
    late: bool = False
    """`time` is when it was noticed. It happened at some time before."""
    rate: Rate | None = None
    tags: Mapping[str, str] = field(default_factory=dict)


def without_repeats(entries: Iterable[Entry]) -> list[Entry]:
    """In order of time, with each start, stop and end of a machine once."""
    kept: list[Entry] = []
    latest: dict[str, int] = {}
    for entry in sorted(entries, key=_order):
        if entry.machine and entry.event in POWER_EVENTS:
            at = latest.get(entry.machine)
            last = None if at is None else kept[at]
            if last and last.fleet_id != entry.fleet_id and entry.event != "started":
                continue  # A fleet's former owner has no say over what was adopted from it.
            if at is not None and last and _repeats(last, entry):
                kept[at] = replace(last, by=last.by or entry.by)
                continue
            latest[entry.machine] = len(kept)
        kept.append(entry)
    return kept


def _order(entry: Entry) -> tuple[datetime, int, datetime]:
    return entry.time, POWER_EVENTS.index(entry.event) if entry.event in POWER_EVENTS else 3, entry.recorded


def _repeats(last: Entry, entry: Entry) -> bool:
    if entry.event == "started":
        return last.event == "started" and (last.time, last.fleet_id) == (entry.time, entry.fleet_id)
    return last.event in (entry.event, "ended")
