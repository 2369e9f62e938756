"""Counts a fleet's GPUs by model."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fleet_provider.model.gpus import model_name, same_model
from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import GpuProcess, ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.nodes.free_gpus import GpuCount, count_gpus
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
        for model, count in _by_model(node, probes.get(node.num)).items():
            if node.status == "degraded":
                count = GpuCount(count.total, 0, count.unknown + count.free)
            is_wanted = not models or any(same_model(model, wanted) for wanted in models)
            if is_wanted and count.total and count.free + count.unknown >= least:
                found[model][node.num] = count
    return [Tally(model, by_node) for model, by_node in sorted(found.items())]


def _by_model(node: Node, probe: ProbeResult | None) -> dict[str, GpuCount]:
    """Counts a node's GPUs by model. Cards that do not answer count as the node's saved model."""
    whole, own = count_gpus(node, probe), node.gpu_name or "unknown"
    if probe is None or node.offer:
        return {own: whole}
    cards = probe.inventory.gpus
    others = Counter(name for card in cards if (name := model_name(card.name)) != own)
    counts = {}
    for model, total in others.items():
        # Count again as if this model's cards were all in use. The difference is their share.
        holders = [GpuProcess(0, "", card.index) for card in cards if model_name(card.name) == model]
        rest = count_gpus(node, replace(probe, gpu_processes=(*probe.gpu_processes, *holders)))
        counts[model] = GpuCount(total, whole.free - rest.free, whole.unknown - rest.unknown)
    taken = sum(counts.values(), GpuCount())
    counts[own] = GpuCount(whole.total - taken.total, whole.free - taken.free, whole.unknown - taken.unknown)
    return counts
