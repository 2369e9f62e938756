"""Keeps a limited number of connections open. An idle one is closed when another needs its place."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from functools import cached_property

from asyncssh import SSHClientConnection, SSHKey

# sshd allows ten sessions on a connection, and frees a finished one a moment late.
_SESSIONS = 5
# Each tunnel is an open file on the jump host, whose limit is usually 1,024.
_TUNNELS = 256
# A ControlMaster holds three files for each tunnel, and macOS allows it 256.
_BRIDGED_TUNNELS = 64
# A host that reboots, or a router that forgets a connection, does not tell us. Neither is quicker than this.
_TRUSTED_IDLE_SECONDS = 3

Connect = Callable[[], Awaitable[SSHClientConnection]]
Check = Callable[["Link"], Awaitable[bool]]


class Link:
    """One connection that its users share. It exists while the connection is still opening."""

    def __init__(self, opening: Callable[["Link"], Awaitable[SSHClientConnection]]) -> None:
        self.users = 0
        self.has_room = False
        self.retired = False
        """Set this to make the next user open a new connection."""
        self.idle_since = time.monotonic()
        self.checking: asyncio.Task[None] | None = None
        self.sessions = asyncio.Semaphore(_SESSIONS)
        self.opened = asyncio.ensure_future(opening(self))

    @property
    def connection(self) -> SSHClientConnection:
        return self.opened.result()

    @property
    def host_key(self) -> SSHKey | None:
        """The host's key. Where OpenSSH logged in, the connection itself shows another."""
        key: SSHKey | None = self.connection.get_extra_info("host_key")
        return key

    @property
    def is_bridged(self) -> bool:
        """Whether a ControlMaster carries the connection."""
        return self.is_open and bool(self.connection.get_extra_info("is_bridged"))

    @cached_property
    def tunnels(self) -> "Pool":
        return Pool(_BRIDGED_TUNNELS if self.is_bridged else _TUNNELS)

    @property
    def is_open(self) -> bool:
        done = self.opened.done() and not self.opened.cancelled() and not self.opened.exception()
        return done and not self.connection.is_closed()

    @property
    def is_in_doubt(self) -> bool:
        return self.is_open and time.monotonic() - self.idle_since > _TRUSTED_IDLE_SECONDS

    @property
    def is_spent(self) -> bool:
        return self.retired or (self.opened.done() and not self.is_open)


async def _checked(link: Link, check: Check) -> None:
    if not await check(link):
        link.retired = True
    link.idle_since, link.checking = time.monotonic(), None


class Pool:
    def __init__(self, capacity: int) -> None:
        self._room = asyncio.Semaphore(capacity)
        self._waiting = 0
        self._links: dict[Hashable, Link] = {}
        self._idle: dict[Hashable, Link] = {}

    @asynccontextmanager
    async def lease(
        self, host: Hashable, connect: Connect, most: int = 1, check: Check | None = None
    ) -> AsyncIterator[Link]:
        """Yields the first of the host's `most` connections that has a session free, or else the least used.

        `check` says whether one that has long been idle still works. If it does not, it is replaced.
        """
        lanes = [(host, lane) for lane in range(most)]
        key = min(lanes, key=self._load)
        checked = None
        while check and (idle := self._idle.get(key)) and idle.is_in_doubt and idle is not checked:
            # Everyone who comes meanwhile waits for the same answer.
            idle.checking = idle.checking or asyncio.create_task(_checked(idle, check))
            await asyncio.shield(idle.checking)
            checked, key = idle, min(lanes, key=self._load)
        link = self._links.get(key)
        if link and self._idle.pop(key, None) and link.is_spent:
            self._drop(key, link)
        if link is None or link.is_spent:
            link = self._links[key] = Link(lambda new: self._open(new, connect))
        link.users += 1
        try:
            await asyncio.shield(link.opened)
            yield link
        finally:
            link.users -= 1
            if link.users == 0 and link.is_open and not (link.retired or self._waiting):
                self._idle[key] = link
                link.idle_since = time.monotonic()
            elif link.users == 0:
                self._drop(key, link)

    async def close(self) -> None:
        links = dict(self._links)
        await asyncio.gather(*(link.tunnels.close() for link in links.values()))
        closing = [link.connection.wait_closed() for link in links.values() if link.is_open]
        for key, link in links.items():
            self._drop(key, link)
        await asyncio.gather(*closing, *(link.opened for link in links.values()), return_exceptions=True)

    def _load(self, key: Hashable) -> int:
        link = self._links.get(key)
        return link.users if link and link.users >= _SESSIONS else 0

    async def _open(self, link: Link, connect: Connect) -> SSHClientConnection:
        if self._room.locked() and self._idle:
            self._drop(*next(iter(self._idle.items())))
        self._waiting += 1
        try:
            await self._room.acquire()
        finally:
            self._waiting -= 1
        link.has_room = True
        return await connect()

    def _drop(self, key: Hashable, link: Link) -> None:
        if self._links.get(key) is link:
            del self._links[key]
            self._idle.pop(key, None)
        if link.is_open:
            link.connection.close()
        link.retired = True
        link.opened.cancel()
        if link.has_room:
            link.has_room = False
            self._room.release()
