"""Stops waiting for silent hosts once all others have answered, for a caller that can do without them.

A host is silent until it sends its SSH greeting. From then on it is only slow, and has its usual time.
Like `asyncio.timeout`, this applies to all that runs inside a block. It ends only the caller's wait, so a
login that other callers share goes on.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError

if TYPE_CHECKING:
    from fleet_provider.hosts.ssh.pool import Link

_LEAST_GRACE = 0.1


class _Connections(Protocol):
    async def route(self, endpoint: Endpoint) -> object: ...

    def link(self, endpoint: Endpoint) -> AbstractAsyncContextManager["Link"]: ...


class Hurry:
    def __init__(self) -> None:
        self.passed_over: list[str] = []
        self.logins: list[Callable[[], bool]] = []
        """For each login that was begun, whether its host has greeted us and the login is still under way."""
        self._waiting: dict[asyncio.Timeout, float] = {}
        self._answering = 0
        self._slowest: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def link(self, connections: _Connections, endpoint: Endpoint) -> AsyncIterator["Link"]:
        await connections.route(endpoint)
        began = time.monotonic()
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(None) as limit:
                    self._waiting[limit] = began
                    self._restart_timer()
                    try:
                        link = await stack.enter_async_context(connections.link(endpoint))
                    finally:
                        self._waiting.pop(limit, None)
            except TimeoutError:
                self.passed_over.append(endpoint.label)
                raise HostError("unreachable", f"{endpoint.label} did not answer with the others.") from None
            self._answering += 1
            try:
                yield link
            finally:
                self._answering -= 1
                self._slowest = max(self._slowest or 0, time.monotonic() - began)
                self._restart_timer()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._waiting and self._slowest is not None:
            # The others' pace sets the grace, so a slow network or a busy computer makes no host silent.
            now, newest = time.monotonic(), next(reversed(self._waiting.values()))
            delay = max(newest + self._slowest - now, 0) + max(_LEAST_GRACE, self._slowest / 2)
            self._timer = asyncio.get_running_loop().call_later(delay, self._give_up)

    def _give_up(self) -> None:
        if self._answering or any(is_under_way() for is_under_way in self.logins):
            self._restart_timer()
            return
        while self._waiting:
            self._waiting.popitem()[0].reschedule(0)


_current: ContextVar[Hurry | None] = ContextVar("hurry", default=None)


@contextmanager
def hurried() -> Iterator[Hurry]:
    hurry = Hurry()
    token = _current.set(hurry)
    try:
        yield hurry
    finally:
        _current.reset(token)


@asynccontextmanager
async def link_to(connections: _Connections, endpoint: Endpoint) -> AsyncIterator["Link"]:
    """Is `connections.link`, except that inside `hurried` a silent host soon counts as unreachable."""
    hurry = _current.get()
    async with hurry.link(connections, endpoint) if hurry else connections.link(endpoint) as link:
        yield link


def note_login(is_under_way: Callable[[], bool]) -> None:
    if hurry := _current.get():
        hurry.logins.append(is_under_way)
