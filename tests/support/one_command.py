"""Several fleets in one `pulumi` command, in this process. The test chooses the order of the steps."""

import asyncio

from fleet_provider.engine.kinds.fleet import FleetKind
from fleet_provider.engine.tokens import DYNAMIC_FLEET
from tests.support.deployment import Transcript


class Command:
    def __init__(self, preview=False):
        self.log, self._preview, self._planned = Transcript(), preview, {}
        self._kind = FleetKind(DYNAMIC_FLEET, lambda _: self.log)

    def plan(self, fleet, **fields):
        request = fleet._request(fields)
        self._planned[fleet] = request
        return asyncio.run(fleet._plan(self._kind, request, self._preview))

    def delete(self, fleet):
        asyncio.run(self._kind.delete(fleet.record))

    def create(self, fleet):
        fleet._save(asyncio.run(self._kind.create(self._planned[fleet])))
