"""The `select` command."""

import asyncio

from fleet_provider.actions.select import select_fleet
from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.console import print_json, progress
from fleet_provider.cli.options import AsJson, FleetName, GpuRequest, Nodes
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.cli.views import jobs as view
from fleet_provider.lifecycle.outputs import instance
from fleet_provider.planning.jobs.selection import Demand, NoRoom


@with_source_options
def select(
    nodes: Nodes = 1,
    gpu: GpuRequest = None,
    fleet: FleetName = None,
    as_json: AsJson = False,
    *,
    source: FleetSource,
) -> None:
    demand = Demand.parse(nodes, gpu)
    try:
        with progress("looking at the nodes") as reporter:
            choice = asyncio.run(select_fleet(source, fleet, demand, reporter))
    except NoRoom as shortage:
        if as_json:
            print_json({"fleet": None, "nodes": [], "shortfalls": shortage.shortfalls})
        raise
    if as_json:
        instances = [instance(choice.record, free_node.node) for free_node in choice.free_nodes]
        print_json({"fleet": choice.record.name, "nodes": instances})
    else:
        view.print_choice(choice)
