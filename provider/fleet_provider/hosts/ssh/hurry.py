"""Stops waiting for hosts that lag behind all others, for a caller that can do without them.

A host that has not sent its SSH greeting gets a moment. One that has may only be slow, and gets much longer.
Like `asyncio.timeout`, this applies to all that runs inside a block. It ends only the caller's wait, so a
login that other callers share goes on.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Protocol, TypeVar

from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError

_LEAST_GRACE = 0.1
_SHARE_OF_TIME_LIMIT = 0.1


class _Link(Protocol):
    retired: bool


Link = TypeVar("Link", bound=_Link)


class Hurry:
    def __init__(self) -> None:
        self.passed_over: set[Endpoint] = set()
        self.logins: list[Callable[[], bool]] = []
        """For each login that was begun, whether its host has greeted us and the login is still under way."""
        self._waiting: dict[asyncio.Timeout, float] = {}
        self._answering = 0
        self._slowest: float | None = None
        self._patience = self._last_news = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def link(
        self, opening: AbstractAsyncContextManager[Link], endpoint: Endpoint, time_limit: float
    ) -> AsyncIterator[Link]:
        """Enters `opening`. If the host is passed over, that or the block ends with a HostError."""
        late = HostError("unreachable", f"{endpoint.label} did not answer with the others.")
        if endpoint in self.passed_over:
            raise late
        began, limit = time.monotonic(), asyncio.timeout(None)
        self._patience = max(self._patience, time_limit * _SHARE_OF_TIME_LIMIT)
        try:
            async with limit:
                self._waiting[limit] = began
                self._note_news()
                async with opening as link:
                    self._answering += 1
                    try:
                        yield link
                    finally:
                        self._answering -= 1
                        # The connection may be dead, or have a session that hangs.
                        link.retired |= limit.expired()
        except TimeoutError:
            if not limit.expired():
                raise
            self.passed_over.add(endpoint)
            raise late from None
        finally:
            self._waiting.pop(limit, None)
        self._slowest = max(self._slowest or 0, time.monotonic() - began)
        self._note_news()

    def _note_news(self) -> None:
        self._last_news = time.monotonic()
        self._restart_timer()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._waiting and self._slowest is not None:
            # The others' pace sets the grace, so a slow network or a busy computer makes no host lag.
            now, newest = time.monotonic(), next(reversed(self._waiting.values()))
            delay = max(newest + self._slowest - now, 0) + max(_LEAST_GRACE, self._slowest / 2)
            self._timer = asyncio.get_running_loop().call_later(delay, self._give_up, self._slowest)

    def _give_up(self, slowest: float) -> None:
        has_greeted = self._answering or any(is_under_way() for is_under_way in self.logins)
        if has_greeted and time.monotonic() < self._last_news + self._patience + 3 * slowest:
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


def current_hurry() -> Hurry | None:
    return _current.get()


def note_login(is_under_way: Callable[[], bool]) -> None:
    if hurry := _current.get():
        hurry.logins.append(is_under_way)
