"""Finds free nodes from Python."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import cast

from fleet_provider.actions.select import select_fleet
from fleet_provider.actions.source import FleetSource, Memory
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.outputs import instance
from fleet_provider.lifecycle.reporter import Reporter, Silent
from fleet_provider.planning.jobs.selection import Demand
from pulumi_fleet.instance import Instance
from pulumi_fleet.results import Selection

__all__ = ["Selection", "select"]


def select(
    nodes: int = 1, *, gpu: str | int | None = None, fleet: str | None = None, stack: str | None = None
) -> Selection:
    """Returns the smallest fleet with enough free nodes, like `pulumi-fleet select`. Nothing is reserved.

    It reads the Pulumi project in the current folder, and looks at every node. Raises `NoRoom` if no fleet
    fits, and its base class `FleetError` if the request or the stack cannot be read.
    """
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


async def selection_in(source: FleetSource, fleet: str | None, demand: Demand, log: Reporter) -> Selection:
    choice = await select_fleet(source, fleet, demand, log)
    chosen = [cast(Instance, instance(choice.record, free.node)) for free in choice.free_nodes]
    return Selection(choice.record.name, chosen)


class _Warnings(Silent):
    def warn(self, text: str) -> None:
        logging.getLogger("pulumi_fleet").warning(text)
