"""Runs actions for a caller that lives long, and keeps the fleets and the connections between them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from fleet_provider.actions.source import FleetSource, Memory
from fleet_provider.actions.threads import read_in_thread
from fleet_provider.engine.pulumi_cli.config import current_stack
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.errors import FleetError, NoSuchTarget
from fleet_provider.lifecycle.kept_connections import KEPT, KeptConnections
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.lifecycle.store.pending import pending_folder
from fleet_provider.planning.jobs.job import NoSuchJob
from fleet_provider.planning.jobs.selection import NoRoom
from fleet_provider.working_folder import CHOSEN_FOLDER

T = TypeVar("T")

# Nothing tells us of a `pulumi up` on another computer.
_TRUSTED_SECONDS = 30
# An action that raises one of these has started nothing, so it is safe to run again.
_NOT_FOUND = (NoSuchTarget, NoSuchJob, NoRoom)


@dataclass(frozen=True)
class _Reading:
    source: FleetSource
    stamp: object
    time: float = field(default_factory=time.monotonic)


class Session:
    """All its calls must run on one event loop, each in a task of its own."""

    def __init__(self, source: FleetSource, folder: Path) -> None:
        self._source, self._folder = source, folder
        self._connections = KeptConnections()
        self._reading: _Reading | None = None
        self._choosing = asyncio.Lock()
        self._fleets: set[tuple[str, str]] = set()

    async def run(self, action: Callable[[FleetSource], Awaitable[T]], *, reread: bool = False) -> T:
        """Runs an action. If it finds nothing in fleets that have changed since, it runs once more."""
        CHOSEN_FOLDER.set(self._folder)
        KEPT.set(self._connections)
        began = time.monotonic()
        reading = await self._current(newer_than=began if reread else began - _TRUSTED_SECONDS)
        try:
            return await action(reading.source)
        except FleetError as error:
            if self._reading is reading:
                self._reading = None
            if reading.time >= began or not isinstance(error, _NOT_FOUND):
                raise
            newer = await self._current(newer_than=began)
            if await newer.source.saved(Silent()) == await reading.source.saved(Silent()):
                raise
        return await action(newer.source)

    async def close(self) -> None:
        await self._connections.close()

    async def _current(self, newer_than: float) -> _Reading:
        async with self._choosing:
            source = self._source
            reading, stamp = self._reading, _stamp(source.from_file)
            if reading is None or reading.stamp != stamp or reading.time < newer_than:
                reading = _Reading(replace(source, memory=Memory(self._note)), stamp)
                if not (source.stack or source.all_stacks or source.from_file):
                    reading = await self._pinned(reading)
                self._reading = reading
            return reading

    async def _pinned(self, reading: _Reading) -> _Reading:
        """Names the current stack, so that a later `pulumi stack select` does not lead to other fleets."""
        # Each takes a `pulumi` command. An action that needs the fleets meets any error again.
        stack, _ = await asyncio.gather(
            read_in_thread(current_stack), reading.source.saved(Silent()), return_exceptions=True
        )
        if isinstance(stack, str):
            self._source = replace(self._source, stack=stack)
        return replace(reading, source=replace(reading.source, stack=self._source.stack))

    async def _note(self, fleets: Sequence[SavedFleet]) -> None:
        """Closes the connections once a fleet has changed, since a host may have left it."""
        before, self._fleets = self._fleets, {(fleet.record.id, fleet.record.revision) for fleet in fleets}
        if not before <= self._fleets:
            await self._connections.close()


def _stamp(file: Path | None) -> object:
    """Returns a value that changes when the file is written, or when this computer changes any fleet."""
    try:
        found = (file or pending_folder()).stat()
    except (OSError, RuntimeError):
        return None
    return found.st_ino, found.st_mtime_ns, found.st_size
