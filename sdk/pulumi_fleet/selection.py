"""Finds free nodes from Python."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import cast

from fleet_provider.engine.pulumi_cli import stacks
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.outputs import instance
from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.wording import some
from fleet_provider.planning.jobs.selection import Demand, choose
from fleet_provider.spec import Spec
from pulumi_fleet.outputs import Instance


@dataclass(frozen=True)
class Selection:
    fleet: str
    nodes: list[Instance]
    """Sorted by `num`."""


def select(
    nodes: int = 1, *, gpu: str | int | None = None, fleet: str | None = None, stack: str | None = None
) -> Selection:
    """Returns the smallest fleet with enough free nodes, like `pulumi-fleet select`. Nothing is reserved.

    It reads the Pulumi project in the current folder, and looks at every node. Raises `NoRoom` if no fleet
    fits, and its base class `FleetError` if the request or the stack cannot be read.
    """
    from fleet_provider.engine.credentials import StackSettings
    from fleet_provider.lifecycle.observe import look_at_all

    demand = Demand.parse(nodes, gpu)
    known = [saved.record for saved in stacks.fleets_in(stack)]
    records = [record for record in known if fleet in (None, record.name, record.desired.owner.resource)]
    if fleet is not None and len(records) != 1:
        names = some(record.name for record in known) or "none"
        raise FleetError(f"{fleet!r} must name exactly one fleet. The fleets here: {names}.")

    async def look() -> list[FleetObservation[Spec]]:
        settings, log = StackSettings(), _Log()
        return await look_at_all(
            [await settings.applied(record, stack, log, hints=True) for record in records], log
        )

    # The caller may have an event loop running, as a notebook does.
    with ThreadPoolExecutor(1) as thread:
        choice = choose(thread.submit(asyncio.run, look()).result(), demand)
    chosen = [cast(Instance, instance(choice.record, free_node.node)) for free_node in choice.free_nodes]
    return Selection(choice.record.name, chosen)


class _Log:
    def status(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        logging.getLogger("pulumi_fleet").warning(text)
