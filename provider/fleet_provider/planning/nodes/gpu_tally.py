"""Counts a fleet's GPUs by model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet_provider.model.gpus import fits_named_size, marketed_gb, same_model
from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.nodes.free_gpus import GpuCount, count_by_model
from fleet_provider.planning.nodes.health import judged
from fleet_provider.spec import Spec


@dataclass(frozen=True)
class Tally:
    model: str
    by_node: Mapping[int | str, GpuCount]
    """By the number of a fleet's node, or the name of a Kubernetes node."""

    @property
    def count(self) -> GpuCount:
        return sum(self.by_node.values(), GpuCount())


def tally(
    record: FleetRecord[Spec], probes: Mapping[int, ProbeResult], models: Sequence[str] = (), least: int = 0
) -> list[Tally]:
    """Counts the GPUs of each model, on the nodes where at least `least` of them are or may be free."""
    found: dict[str, dict[int | str, GpuCount]] = defaultdict(dict)
    for node in judged(record, probes).present:
        probe = probes.get(node.num)
        for model, count in count_by_model(node, probe).items():
            if node.status == "degraded":
                count = GpuCount(count.total, 0, count.unknown + count.free)
            is_wanted = not models or any(_has(node, probe, model, wanted) for wanted in models)
            if is_wanted and count.total and count.free + count.unknown >= least:
                found[model][node.num] = count
    return [Tally(model, by_node) for model, by_node in sorted(found.items())]


def _has(node: Node, probe: ProbeResult | None, model: str, wanted: str) -> bool:
    """Whether the node's cards of that model are the wanted ones. An unknown size may be any."""
    if node.offer and node.offer.machine.gpus:
        sizes = [node.offer.machine.gpus.memory_gb]
    else:
        cards = [card for card in probe.inventory.gpus if same_model(card.name, model)] if probe else []
        sizes = [marketed_gb(card.memory_mib) for card in cards if card.memory_mib]
    return same_model(model, wanted) and (not sizes or any(fits_named_size(wanted, size) for size in sizes))
