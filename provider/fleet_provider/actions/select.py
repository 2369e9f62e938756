"""Finds the fleet that has free nodes for a job."""

from fleet_provider.actions.source import FleetSource
from fleet_provider.lifecycle.observe import look_at_all
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.jobs.selection import Choice, Demand, choose
from fleet_provider.spec import Spec


async def select_fleet(source: FleetSource, name: str | None, demand: Demand, reporter: Reporter) -> Choice:
    """Returns the nodes that `run` would take, or raises `NoRoom`. Reserves nothing."""
    choice = choose(await look_at_all(await candidates(source, name, reporter), reporter), demand)
    if choice.warning:
        reporter.warn(choice.warning)
    return choice


async def candidates(source: FleetSource, name: str | None, reporter: Reporter) -> list[FleetRecord[Spec]]:
    fleets = await source.fleets(None, reporter) if name is None else [await source.fleet(name, reporter)]
    return [fleet.record for fleet in fleets]
