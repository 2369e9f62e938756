"""Helpers for polling, threads, heartbeats and doing many things at once."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar, TypeVarTuple

from fleet_provider.errors import FleetError

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# A launch can hold a thread for many minutes, and heartbeats must still find one.
_THREADS = ThreadPoolExecutor(256, thread_name_prefix="fleet")


def now() -> datetime:
    return datetime.now(UTC)


async def in_thread(call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Runs a blocking call. A cancelled caller still waits for it, so a rollback cannot overtake a launch."""
    future = asyncio.get_running_loop().run_in_executor(_THREADS, call, *arguments)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        with suppress(Exception):
            await future
        raise


async def within(seconds: float, call: Callable[[], T]) -> T:
    """Runs a call that may hang for ever, or raises TimeoutError. It cannot keep the process from ending."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def attempt() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    async with asyncio.timeout(seconds):
        return await asyncio.wrap_future(future)


async def rounds(limit: float, longest_pause: float = 3.0, first_pause: float = 0.1) -> AsyncIterator[int]:
    """Yields 0, 1, 2, ...: at once, then after growing pauses, and a last time after `limit` seconds."""
    deadline, pause, number = time.monotonic() + limit, first_pause, 0
    yield number
    while (left := deadline - time.monotonic()) > 0:
        await asyncio.sleep(min(pause, left))
        pause, number = min(pause * 1.5, longest_pause), number + 1
        yield number


async def each(
    items: Iterable[K], work: Callable[[K], Awaitable[T]], *, at_once: int = 2000
) -> tuple[dict[K, T], dict[K, FleetError]]:
    """Runs `work` on all items at once. Returns the results and the FleetErrors, both in the items' order."""
    listed = list(items)
    turns = asyncio.Semaphore(at_once)

    async def attempt(item: K) -> T:
        async with turns:
            return await work(item)

    outcomes = await asyncio.gather(*map(attempt, listed), return_exceptions=True)
    results: dict[K, T] = {}
    failures: dict[K, FleetError] = {}
    for item, outcome in zip(listed, outcomes, strict=True):
        if isinstance(outcome, FleetError):
            failures[item] = outcome
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            results[item] = outcome
    return results, failures


async def every(items: Iterable[K], work: Callable[[K], Awaitable[T]], *, at_once: int = 32) -> dict[K, T]:
    """Like `each`, but raises the first failure once all have ended."""
    results, failures = await each(items, work, at_once=at_once)
    for failure in failures.values():
        raise failure
    return results


@asynccontextmanager
async def heartbeat(
    takeover: float, send: Callable[[int], Coroutine[Any, Any, object]]
) -> AsyncIterator[None]:
    """Sends beats that show other runs that this one is alive. None is still under way after the block."""
    stop = asyncio.Event()

    async def beat() -> None:
        last = int(time.time())
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(10.0, takeover / 4)):
                    await stop.wait()
                return
            last = max(int(time.time()), last + 1)
            with suppress(FleetError):
                await send(last)

    task = asyncio.create_task(beat())
    try:
        yield
    finally:
        stop.set()
        await task
