"""Finds free nodes from Python."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from fleet_provider.actions.source import FleetSource, Memory
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.planning.jobs.selection import Demand
from pulumi_fleet._client.select import selection_in
from pulumi_fleet.program import installed_mocks
from pulumi_fleet.results import Selection

__all__ = ["Selection", "select"]


def select(
    nodes: int = 1, *, gpu: str | int | None = None, fleet: str | None = None, stack: str | None = None
) -> Selection:
    """Returns the smallest fleet with enough free nodes, like `pulumi-fleet select`. Nothing is reserved.

    It reads the Pulumi project in the current folder, and looks at every node. Raises `NoRoom` if no fleet
    fits, and its base class `FleetError` if the request or the stack cannot be read.
    """
    if mocked := getattr(installed_mocks(), "_select", None):
        selection: Selection = mocked(nodes, gpu, fleet)
        return selection
    demand = Demand.parse(nodes, gpu)

    async def look() -> Selection:
        source = FleetSource(stack, memory=Memory())
        _, damaged = await source.saved(Silent())
        for cause in damaged.values():
            raise FleetError(cause)
        return await selection_in(source, fleet, demand, _Warnings())

    # The caller may have an event loop running, as a notebook does.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, look()).result()


class _Warnings(Silent):
    def warn(self, text: str) -> None:
        logging.getLogger("pulumi_fleet").warning(text)
