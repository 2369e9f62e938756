"""Counts the total, free and unknown GPUs of fleets and of Kubernetes contexts, by model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet_provider.actions.kubernetes import report_contexts
from fleet_provider.actions.source import FleetSource
from fleet_provider.engine.pulumi_cli.config import ConfigFiles
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.observe import look_at_all
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.gpus import suggestion
from fleet_provider.model.kubernetes import ContextStatus
from fleet_provider.planning.nodes.gpu_tally import Tally, tally
from fleet_provider.schedulers.kubernetes import counting


@dataclass(frozen=True)
class FleetGpus:
    """One fleet's GPUs of one model."""

    fleet: str
    stack: str
    tally: Tally


@dataclass(frozen=True)
class ClusterGpus:
    """One Kubernetes context's GPUs of one model."""

    context: ContextStatus
    tally: Tally


Row = FleetGpus | ClusterGpus


@dataclass(frozen=True)
class GpuCounts:
    rows: tuple[Row, ...]
    has_sources: bool
    """Whether any fleet or context was read."""
    hint: str
    """Suggests a model that they have, for a name that nearly matches it."""
    unread: Mapping[str, str]
    """The error of each context that could not be read."""


async def report_gpus(
    source: FleetSource,
    name: str | None,
    reporter: Reporter,
    *,
    models: Sequence[str],
    least_free: int,
    contexts: Sequence[str] = (),
) -> GpuCounts:
    models = [name.strip() for listed in models for name in listed.split(",")]
    if any(not name or ":" in name for name in models):
        raise FleetError("--model takes a model's name alone, as in `--model H100 --count 8`.")
    asked = await report_contexts(contexts, reporter) if contexts else None
    clusters, unread = (asked.contexts, asked.unread) if asked else ((), {})
    fleets = await _fleets(source, name, reporter, are_optional=bool(contexts))
    reporter.status("looking at the nodes")
    observations = await look_at_all([fleet.record for fleet in fleets], reporter)
    of_fleets = [
        FleetGpus(fleet.record.name, fleet.stack, counted)
        for fleet, seen in zip(fleets, observations, strict=True)
        for counted in tally(seen.record, seen.probes, models, least_free)
    ]
    rows: list[Row] = [*sorted(of_fleets, key=lambda row: (row.fleet, row.stack))]
    rows += [
        ClusterGpus(one, counted) for one in clusters for counted in counting.tally(one, models, least_free)
    ]
    rows.sort(key=lambda row: row.tally.model)
    known = {model for seen in observations for node in seen.record.nodes for model in node.gpus_by_model}
    known |= {gpus.model for cluster in clusters for node in cluster.nodes for gpus in node.gpus}
    hint = "".join(suggestion(name, known) for name in models)
    return GpuCounts(tuple(rows), bool(fleets or clusters), hint, unread)


def known_free(rows: Sequence[Row]) -> int | None:
    """Returns how many GPUs are known to be free. Where 0 would only mean unseen pods, it returns None."""
    is_unseen = any(isinstance(row, ClusterGpus) and row.tally.count.unknown for row in rows)
    return sum(row.tally.count.free for row in rows) or (None if is_unseen else 0)


async def _fleets(
    source: FleetSource, name: str | None, reporter: Reporter, *, are_optional: bool
) -> list[SavedFleet]:
    if not are_optional or name is not None or source != FleetSource():
        return await source.fleets(name, reporter)
    if ConfigFiles.of("*").project is not None:
        try:
            return await source.fleets(None, reporter)
        except FleetError as error:
            reporter.warn(f"The fleets are left out. {error}")
    return []
