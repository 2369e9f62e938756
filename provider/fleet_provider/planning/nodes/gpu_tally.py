"""Counts a fleet's GPUs by model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet_provider.model.gpus import same_model
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.nodes.free_gpus import GpuCount, count_by_model
from fleet_provider.planning.nodes.health import judged
from fleet_provider.spec import Spec


@dataclass(frozen=True)
class Tally:
    model: str
    by_node: Mapping[int, GpuCount]

    @property
    def count(self) -> GpuCount:
        return sum(self.by_node.values(), GpuCount())


def tally(
    record: FleetRecord[Spec], probes: Mapping[int, ProbeResult], models: Sequence[str] = (), least: int = 0
) -> list[Tally]:
    """Counts the GPUs of each model, on the nodes where at least `least` of them are or may be free."""
    found: dict[str, dict[int, GpuCount]] = defaultdict(dict)
    for node in judged(record, probes).present:
        for model, count in count_by_model(node, probes.get(node.num)).items():
            if node.status == "degraded":
                count = GpuCount(count.total, 0, count.unknown + count.free)
            is_wanted = not models or any(same_model(model, wanted) for wanted in models)
            if is_wanted and count.total and count.free + count.unknown >= least:
                found[model][node.num] = count
    return [Tally(model, by_node) for model, by_node in sorted(found.items())]
