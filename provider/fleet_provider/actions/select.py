"""Finds the fleet that has free nodes for a job."""

from fleet_provider.actions.source import FleetSource
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.lifecycle.observe import look_at_all
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.jobs.selection import Choice, Demand, NoRoom, choose


async def select_fleet(source: FleetSource, name: str | None, demand: Demand, reporter: Reporter) -> Choice:
    """Returns the nodes that `run` would take, or raises `NoRoom`. Reserves nothing."""
    fleets = await candidates(source, name, reporter)
    in_slurm = {fleet.record.id for fleet in fleets if fleet.slurm_controller}
    seen = await look_at_all([fleet.record for fleet in fleets], reporter)
    try:
        choice = choose([fleet for fleet in seen if fleet.record.id not in in_slurm], demand)
    except NoRoom:
        choice = choose(seen, demand)
        reporter.warn(f"Slurm hands out the GPUs of {choice.record.name}. Use them through `run` or sbatch.")
    if choice.warning:
        reporter.warn(choice.warning)
    return choice


async def candidates(source: FleetSource, name: str | None, reporter: Reporter) -> list[SavedFleet]:
    return await source.fleets(None, reporter) if name is None else [await source.fleet(name, reporter)]
