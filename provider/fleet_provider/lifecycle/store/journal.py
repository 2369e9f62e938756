"""The journal on disk: a folder of append-only files of JSON lines.

Each login on each computer has a file of its own, because appends over NFS or through a file-syncing
service are not atomic. Writing never raises, and never holds up the event loop.

Jobs have files of their own, so that `events` and `cost` of any release never read them.
"""

import asyncio
import getpass
import json
import logging
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.concurrency import within
from fleet_provider.lifecycle.store.pending import state_directory
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.journal.entries import JournalEntry
from fleet_provider.planning.journal.entry_builder import Action, EntryBuilder, changes
from fleet_provider.planning.journal.job_entries import JobEntry, latest
from fleet_provider.spec import FleetSpec

T = TypeVar("T")

FORMAT = 1
_WRITE_SECONDS = 5.0  # A shared folder can hang for ever.
_EVENTS, _JOBS = ".jsonl", ".jobs"
_READ_SECONDS = 15.0
_log = logging.getLogger(__name__)
_told: set[str] = set()
_waits: set[asyncio.Task[None]] = set()


@dataclass(frozen=True)
class Journal:
    entries: tuple[JournalEntry, ...]
    faults: tuple[str, ...]
    """What could not be read."""


def record_change(
    action: Action,
    before: FleetRecord[FleetSpec] | None,
    after: FleetRecord[FleetSpec] | None,
    *,
    error: str | None = None,
) -> None:
    """Records a Pulumi operation. For a failed create, `before` holds the nodes that were rolled back."""
    write(lambda builder: changes(action, before, after, error, builder))


def record_event(
    record: FleetRecord[FleetSpec], event: str, node: Node | None = None, detail: str = ""
) -> None:
    """Records something that this user did. `event` is a verb in the past tense."""
    write(lambda builder: [builder.entry(record, event, node, detail)])


def record_power(record: FleetRecord[FleetSpec], nodes: Sequence[Node], done: str | None = None) -> None:
    """Records the starts, stops and ends that these nodes show. `done` is the event that this user caused."""
    write(lambda builder: [entry for node in nodes for entry in builder.power(record, node, done)])


def write(entries_of: Callable[[EntryBuilder], Sequence[JournalEntry]]) -> None:
    """Appends entries in a thread. On an event loop it returns at once, and `asyncio.run` waits for them."""
    _write(entries_of, _EVENTS)


def write_jobs(entries_of: Callable[[EntryBuilder], Sequence[JobEntry]]) -> None:
    _write(entries_of, _JOBS)


def _write(entries_of: Callable[[EntryBuilder], Sequence[JournalEntry | JobEntry]], suffix: str) -> None:
    try:
        builder = EntryBuilder(datetime.now(UTC), who())
        entries, path = entries_of(builder), _own_file(builder, suffix)
    except Exception as error:
        _warn_of_loss(error)
        return
    if not entries:
        return

    def attempt() -> None:
        try:
            _append(path, entries)
        except Exception as error:
            _warn_of_loss(error)

    writer = threading.Thread(target=attempt, daemon=True)
    writer.start()
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        asyncio.run(_wait_for(writer))
    else:
        wait = loop.create_task(_wait_for(writer))
        _waits.add(wait)
        wait.add_done_callback(_waits.discard)


async def written() -> None:
    """Waits for unfinished writes. Call it in a process that may be killed while its loop still runs."""
    if waits := [wait for wait in _waits.copy() if wait.get_loop() is asyncio.get_running_loop()]:
        await asyncio.wait(waits)


async def _wait_for(writer: threading.Thread) -> None:
    deadline = time.monotonic() + _WRITE_SECONDS
    while writer.is_alive() and time.monotonic() < deadline:
        # `asyncio.run` ends by cancelling each task and waiting for it, and the process may exit next.
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0.005)
    if writer.is_alive():
        _warn_of_loss(f"its folder gave no answer in {_WRITE_SECONDS:g} s. Check PULUMI_FLEET_JOURNAL_DIR.")


def _warn_of_loss(cause: object) -> None:
    _log.warning("The journal was not written, so `events` and `cost` may be incomplete: %s", cause)


def folder() -> Path:
    if shared := os.environ.get("PULUMI_FLEET_JOURNAL_DIR"):
        return Path(shared).expanduser()
    return state_directory() / "journal"


def read() -> Journal:
    return Journal(*_read(JournalEntry, _EVENTS, _is_sound))


async def read_events() -> Sequence[JournalEntry]:
    """Like `read`, for a caller that can do without the journal."""
    return await _if_readable(lambda: _read(JournalEntry, _EVENTS, _is_sound))


async def read_jobs(*words: str) -> list[JobEntry]:
    """Returns an entry for each job whose lines hold all of `words`. It warns of what cannot be read."""
    return latest(await _if_readable(lambda: _read(JobEntry, _JOBS, _is_sound_job, words)))


async def _if_readable(call: Callable[[], tuple[tuple[T, ...], tuple[str, ...]]]) -> tuple[T, ...]:
    await written()
    try:
        entries, faults = await within(_READ_SECONDS, call)
    except TimeoutError:
        entries, faults = (), (f"Its folder gave no answer in {_READ_SECONDS:g} s.",)
    except Exception as error:
        entries, faults = (), (str(error),)
    for fault in set(faults) - _told:
        _told.add(fault)
        _log.warning("The journal may lack jobs. %s", fault)
    return entries


def _read(
    kind: type[T], suffix: str, is_sound: Callable[[T], bool], words: Sequence[str] = ()
) -> tuple[tuple[T, ...], tuple[str, ...]]:
    from pydantic import TypeAdapter

    shape = TypeAdapter(kind)
    marks = [json.dumps(word)[1:-1].encode() for word in words]
    entries: list[T] = []
    faults: list[str] = []
    for path in _files(suffix):
        try:
            lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
        except OSError as error:
            faults.append(f"{path} cannot be read: {error.strerror}.")
            continue
        damaged = newer = 0
        for line in (line for line in lines if line.strip() and all(mark in line for mark in marks)):
            try:
                if json.loads(line)["format"] > FORMAT:
                    newer += 1
                elif is_sound(entry := shape.validate_json(line)):
                    entries.append(entry)
                else:
                    damaged += 1
            except (ValueError, LookupError, TypeError, RecursionError):
                damaged += 1
        if damaged:
            faults.append(f"{path.name}: {damaged} torn or damaged line(s) left out.")
        if newer:
            faults.append(f"{path.name}: {newer} line(s) in a newer format left out. Upgrade pulumi-fleet.")
    return tuple(entries), tuple(faults)


def _files(suffix: str) -> list[Path]:
    try:
        return sorted(path for path in folder().iterdir() if path.suffix == suffix and path.is_file())
    except FileNotFoundError:
        return []
    except OSError as error:
        why = f"The journal in {folder()} cannot be read: {error.strerror}."
        raise FleetError(f"{why} Check PULUMI_FLEET_JOURNAL_DIR.") from None


def _is_sound(entry: JournalEntry) -> bool:
    amounts = (entry.rate.price, entry.rate.disk_gb) if entry.rate else ()
    has_zones = bool(entry.time.tzinfo and entry.recorded.tzinfo)
    return has_zones and all(0 <= (amount or 0) < 1e9 for amount in amounts)


def _is_sound_job(entry: JobEntry) -> bool:
    times = filter(None, (entry.recorded, entry.reclaimed_at, entry.last_running))
    seconds = [
        entry.submitted,
        *(time for rank in entry.ranks for time in (rank.started, rank.ended, rank.booted)),
    ]
    return (
        bool(entry.ranks)
        and all(time.tzinfo for time in times)
        and all(0 <= (time or 0) < 2**37 for time in seconds)
    )


def who() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid{os.getuid()}"
    return f"{user}@{socket.gethostname().partition('.')[0]}"


def _own_file(builder: EntryBuilder, suffix: str) -> Path:
    writer = re.sub(r"[^A-Za-z0-9@_-]", "_", builder.by or "")[:100]
    return folder() / f"{builder.now:%Y-%m}.{writer}{suffix}"


def _append(path: Path, entries: Sequence[JournalEntry | JobEntry]) -> None:
    rows = ({"format": FORMAT, **asdict(entry)} for entry in entries)
    text = "".join(json.dumps(row, default=datetime.isoformat) + "\n" for row in rows).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        size = os.fstat(descriptor).st_size
        is_torn = size > 0 and os.pread(descriptor, 1, size - 1) != b"\n"
        # A single write keeps the lines of two processes from mixing.
        os.write(descriptor, b"\n" + text if is_torn else text)
    finally:
        os.close(descriptor)
