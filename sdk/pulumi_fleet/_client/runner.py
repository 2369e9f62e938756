"""Runs a session on an event loop in a thread of its own, so that the caller may have a loop running too."""

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent import futures
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, TypeVar
from weakref import WeakSet

from fleet_provider.actions.session import Session
from fleet_provider.actions.source import FleetSource
from fleet_provider.errors import FleetError

T = TypeVar("T")
Action = Callable[[FleetSource], Awaitable[T]]

_log = logging.getLogger("pulumi_fleet")
# Without a handler, Python would print the warnings.
_log.addHandler(logging.NullHandler())
# This is enough to withdraw a job that is half started.
_EXIT_SECONDS = 20
_CLOSED = "This Client is closed. Make another."
_cancelled: "WeakSet[asyncio.Task[object]]" = WeakSet()


class Log:
    """Reports to the logger `pulumi_fleet`."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def status(self, text: str) -> None:
        _log.debug(text)

    def announce(self, text: str) -> None:
        _log.info(text)

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        _log.warning(text)


class Call(Generic[T]):
    """An action that is under way."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.outcome: futures.Future[T] = futures.Future()
        self.task: asyncio.Task[T] | None = None
        self.wake_ups: SimpleQueue[object] = SimpleQueue()
        """The caller waits on this. Ctrl-C in a wait on a future could leave the future locked."""
        self.outcome.add_done_callback(self.wake_ups.put)
        self._loop = loop

    def cancel(self) -> None:
        with suppress(RuntimeError):  # The loop has closed, so the action has ended.
            self._loop.call_soon_threadsafe(self._cancel_on_loop)

    def _cancel_on_loop(self) -> None:
        if self.task:
            _cancel_once(self.task)
        else:  # Ctrl-C came before it was submitted.
            self.outcome.set_exception(KeyboardInterrupt())


class Runner:
    def __init__(self, session: Session) -> None:
        self._session, self._pid = session, os.getpid()
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(_log_stray_error)
        self._calls: set[asyncio.Task[object]] = set()
        self._closing = asyncio.Event()
        # It is reentrant, as garbage collection may close this runner while the same thread holds the lock.
        self._lock, self._is_closed = threading.RLock(), False
        self._thread = threading.Thread(target=self._serve, name="pulumi-fleet", daemon=True)
        self._thread.start()

    def call(self, action: Action[T], *, reread: bool = False) -> T:
        call = Call[T](self._loop)
        self._run(call, action, reread=reread)
        return call.outcome.result()

    def hold(self, action: Callable[[FleetSource, Callable[[T], Awaitable[None]]], Awaitable[None]]) -> T:
        """Returns what the action passes to its callback, and leaves it waiting there until the close."""
        call, held = Call[None](self._loop), list[T]()

        async def keep(value: T) -> None:
            held.append(value)
            call.wake_ups.put(None)
            await asyncio.Event().wait()

        self._run(call, lambda source: action(source, keep), reread=False)
        if not held:
            call.outcome.result()
        return held[0]

    def start(self, action: Action[T]) -> Call[T]:
        call = Call[T](self._loop)
        self._submit(call, action, reread=False)
        return call

    def _run(self, call: Call[T], action: Action[T], *, reread: bool) -> None:
        """Ctrl-C cancels the action, and is raised once that has cleaned up. A second one ends that wait."""
        try:
            self._submit(call, action, reread=reread)
            call.wake_ups.get()
        except FleetError:
            raise
        except BaseException:
            call.cancel()
            while not call.outcome.done():
                call.wake_ups.get()
            raise

    def _submit(self, call: Call[T], action: Action[T], *, reread: bool) -> None:
        if os.getpid() != self._pid:
            raise FleetError("A Client does not work in a forked process. Make another one there.")

        def begin() -> None:
            call.task = task = self._loop.create_task(self._session.run(action, reread=reread))
            self._calls.add(task)
            task.add_done_callback(end)

        def end(task: asyncio.Task[T]) -> None:
            self._calls.discard(task)
            if error := FleetError(_CLOSED) if task.cancelled() else task.exception():
                call.outcome.set_exception(error)
            else:
                call.outcome.set_result(task.result())

        with self._lock:
            if self._is_closed:
                raise FleetError(_CLOSED)
            self._loop.call_soon_threadsafe(begin)

    def close(self, limit: float | None = None) -> None:
        """Cancels the calls that are under way, and waits for their clean-up for `limit` seconds."""
        if os.getpid() != self._pid:
            return
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:
            self._thread.join(limit)

    def abandon(self) -> None:
        self.close(_EXIT_SECONDS)

    def _serve(self) -> None:
        # `asyncio.run` would start a thread at its end, which Python refuses while it exits.
        try:
            self._loop.run_until_complete(self._until_closed())
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        finally:
            self._loop.close()

    async def _until_closed(self) -> None:
        await self._closing.wait()
        # The calls go first, since their clean-up needs the connections.
        await _end(set(self._calls))
        await self._session.close()
        await _end(asyncio.all_tasks() - {asyncio.current_task()})


async def _end(tasks: "set[asyncio.Task[object]]") -> None:
    for task in tasks:
        _cancel_once(task)
    await asyncio.gather(*tasks, return_exceptions=True)


def _cancel_once(task: "asyncio.Task[object]") -> None:
    """A second cancellation would cut short the clean-up after the first."""
    if task not in _cancelled:
        _cancelled.add(task)
        task.cancel()


def _log_stray_error(_: object, context: dict[str, object]) -> None:
    _log.debug("%s: %r", context["message"], context.get("exception"))
