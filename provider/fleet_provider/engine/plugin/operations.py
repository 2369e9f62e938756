"""Runs work that the engine can cancel or time out, and always lets it roll back."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.store import journal
from fleet_provider.spec.scalars import duration_text

T = TypeVar("T")

_CANCELLED = "The operation was cancelled."


class Operations:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._causes: dict[asyncio.Task[Any], str] = {}
        self._is_cancelled = False

    async def run(self, work: Coroutine[Any, Any, T], timeout: float = 0) -> T:
        """Runs `work` for at most `timeout` seconds, plus its rollback. A `timeout` of 0 sets no limit."""
        if self._is_cancelled:
            work.close()
            raise FleetError(_CANCELLED)
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            await asyncio.wait([task], timeout=timeout or None)
            self._stop(task, f"It did not end within the resource's timeout of {duration_text(timeout)}.")
            await asyncio.wait([task])
        except asyncio.CancelledError:
            # The engine hung up, so nothing would save the result.
            self._stop(task, _CANCELLED)
            raise
        # The engine may kill us as soon as it has the reply.
        await journal.written()
        cause = self._causes.pop(task, None)
        if task.cancelled():
            raise FleetError(cause or _CANCELLED)
        if cause and isinstance(error := task.exception(), FleetError):
            error.args = (f"{cause}\n{error}",)
        return task.result()

    def cancel(self) -> None:
        """Cancels the running work, and refuses any that comes later."""
        self._is_cancelled = True
        for task in self._running:
            self._stop(task, _CANCELLED)

    async def drain(self) -> None:
        self.cancel()
        if self._running:
            await asyncio.wait(self._running)

    def _stop(self, task: asyncio.Task[Any], cause: str) -> None:
        # A second cancellation would interrupt the rollback.
        if not task.done() and task not in self._causes:
            self._causes[task] = cause
            task.cancel()
