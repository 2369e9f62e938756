"""Counts the total, free and unknown GPUs of fleets, by model."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_provider.actions.source import FleetSource
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.observe import look_at_all
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.gpus import suggestion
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
    hint: str
    """Suggests a model that the fleets have, for a name that nearly matches it."""


async def report_gpus(
    source: FleetSource, name: str | None, reporter: Reporter, *, models: Sequence[str], least_free: int
) -> GpuCounts:
    models = [name.strip() for listed in models for name in listed.split(",")]
    if any(not name or ":" in name for name in models):
        raise FleetError("--model takes a model's name alone, as in `--model H100 --count 8`.")
    fleets = await source.fleets(name, reporter)
    reporter.status("looking at the nodes")
    observations = await look_at_all([fleet.record for fleet in fleets], reporter)
    rows = [
        FleetGpus(fleet.record.name, fleet.stack, counted)
        for fleet, seen in zip(fleets, observations, strict=True)
        for counted in tally(seen.record, seen.probes, models, least_free)
    ]
    known = {model for seen in observations for node in seen.record.nodes for model in node.gpus_by_model}
    rows.sort(key=lambda row: (row.tally.model, row.fleet, row.stack))
    return GpuCounts(tuple(rows), bool(fleets), "".join(suggestion(name, known) for name in models))
