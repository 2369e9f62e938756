"""Keeps SSH connections open from one operation to the next, for a caller that lives long."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from fleet_provider.spec import FleetSpec

if TYPE_CHECKING:
    from fleet_provider.hosts.ssh.connections import Connections


class KeptConnections:
    """Holds a set of connections for each spec. All its users must share one event loop."""

    def __init__(self) -> None:
        self._specs: dict[Connections, FleetSpec] = {}
        self._users: Counter[Connections] = Counter()

    @asynccontextmanager
    async def use(
        self, spec: FleetSpec, pins: Mapping[str, str], make: Callable[[], "Connections"]
    ) -> AsyncIterator["Connections"]:
        # A connection that was verified against another host key must not stand in for this one.
        fitting = (
            kept
            for kept, its_spec in self._specs.items()
            if pins.items() <= kept.pins.items() and (its_spec is spec or its_spec == spec)
        )
        connections = next(fitting, None) or make()
        connections.reread_after_refusal()
        self._specs[connections] = spec
        self._users[connections] += 1
        try:
            yield connections
        finally:
            self._users[connections] -= 1
            if connections not in self._specs:
                await self._close_if_unused(connections)

    async def close(self) -> None:
        """Closes what is kept now: at once, or else when its last user has finished."""
        kept, self._specs = self._specs, {}
        await asyncio.gather(*map(self._close_if_unused, kept))

    async def _close_if_unused(self, connections: "Connections") -> None:
        if not self._users[connections]:
            del self._users[connections]
            await connections.close()


KEPT: ContextVar[KeptConnections | None] = ContextVar("kept_connections", default=None)
"""Where this is set, `open_ssh` takes its connections from it."""
