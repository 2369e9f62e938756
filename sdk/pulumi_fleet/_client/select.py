"""What `Client.select` and `pulumi_fleet.select` share."""

from typing import cast

from fleet_provider.actions.select import select_fleet
from fleet_provider.actions.source import FleetSource
from fleet_provider.lifecycle.outputs import instance
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.jobs.selection import Demand
from pulumi_fleet.instance import Instance
from pulumi_fleet.results import Selection


async def selection_in(source: FleetSource, fleet: str | None, demand: Demand, log: Reporter) -> Selection:
    choice = await select_fleet(source, fleet, demand, log)
    chosen = [cast(Instance, instance(choice.record, free.node)) for free in choice.free_nodes]
    return Selection(choice.record.name, chosen)
