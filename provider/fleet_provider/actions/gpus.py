"""Counts the total, free and unknown GPUs of fleets, by model."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_provider.actions.source import FleetSource
from fleet_provider.lifecycle.observe import look_at_all
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.nodes.gpu_tally import Tally, tally


@dataclass(frozen=True)
class FleetGpus:
    """One fleet's GPUs of one model."""

    fleet: str
    stack: str
    tally: Tally


@dataclass(frozen=True)
class GpuCounts:
    rows: tuple[FleetGpus, ...]
    has_fleets: bool


async def report_gpus(
    source: FleetSource, name: str | None, reporter: Reporter, *, models: Sequence[str], least_free: int
) -> GpuCounts:
    fleets = await source.fleets(name, reporter)
    reporter.status("looking at the nodes")
    observations = await look_at_all([fleet.record for fleet in fleets], reporter)
    rows = [
        FleetGpus(fleet.record.name, fleet.stack, counted)
        for fleet, seen in zip(fleets, observations, strict=True)
        for counted in tally(seen.record, seen.probes, models, least_free)
    ]
    return GpuCounts(
        tuple(sorted(rows, key=lambda row: (row.tally.model, row.fleet, row.stack))), bool(fleets)
    )
