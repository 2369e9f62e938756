"""Decides which GPUs and blocks of a node are free. The probe is None if we could not look at the node."""

from collections import defaultdict
from dataclasses import dataclass

from fleet_provider.model.gpus import model_name
from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import Gpu, ProbeResult
from fleet_provider.planning.nodes.blocks import cards_by_block
from fleet_provider.planning.nodes.health import health_of
from fleet_provider.planning.nodes.in_use import gpu_holders


@dataclass(frozen=True)
class GpuCount:
    """The rest of the total is known not to be free: held, leased, cordoned or switched off."""

    total: int = 0
    free: int = 0
    unknown: int = 0

    def __add__(self, other: "GpuCount") -> "GpuCount":
        return GpuCount(self.total + other.total, self.free + other.free, self.unknown + other.unknown)


def count_gpus(node: Node, probe: ProbeResult | None) -> GpuCount:
    return sum(count_by_model(node, probe).values(), GpuCount())


def count_by_model(node: Node, probe: ProbeResult | None) -> dict[str, GpuCount]:
    """Counts each card, or each of its MIG slices. Those that do not answer count as they were saved."""
    if probe is None:
        saved = node.gpus_by_model.items()
        return {model: GpuCount(count, 0, count if node.is_running else 0) for model, count in saved}
    leased = leased_blocks(node, probe)
    is_taken = bool(probe.cordon or probe.is_closing or probe.containers) or len(leased) == node.blocks
    is_taken |= bool(probe.slurm and not (probe.slurm.takes_jobs or probe.slurm.unseen))
    is_sound, held = not health_of(node, probe).faults, held_cards(probe)
    counts: dict[str, GpuCount] = defaultdict(GpuCount)
    for block, devices in enumerate(devices_by_block(node, probe)):
        for device in devices:
            is_open = not (is_taken or block in leased or device.index in held or device.slices == ())
            is_free = is_open and is_sound and is_readable(device)
            counts[model_of(node, device)] += GpuCount(1, int(is_free), int(is_open and not is_free))
    if len(probe.inventory.gpus) < node.gpu_count:
        for model, count in node.gpus_by_model.items():
            lost = max(count - counts[model].total, 0)
            counts[model] += GpuCount(lost, 0, 0 if is_taken else lost)
    return dict(counts)


def model_of(node: Node, device: Gpu) -> str:
    """A cloud node's cards go by the catalogue's name."""
    return node.gpu_name if node.offer and node.gpu_name and not device.is_slice else model_name(device.name)


def leased_blocks(node: Node, probe: ProbeResult) -> frozenset[int]:
    every = frozenset(range(node.blocks))
    if any(not lease.blocks or lease.out_of != node.blocks for lease in probe.leases):
        return every
    return every & {block for lease in probe.leases for block in lease.blocks}


def busy_blocks(node: Node, probe: ProbeResult) -> frozenset[int]:
    """Returns the blocks that are leased or have a GPU in use. A labelled container takes the whole node."""
    held = held_cards(probe)
    return leased_blocks(node, probe) | {
        block
        for block, devices in enumerate(devices_by_block(node, probe))
        if probe.containers or any(device.index in held for device in devices)
    }


def devices_by_block(node: Node, probe: ProbeResult) -> list[list[Gpu]]:
    blocks = cards_by_block(probe.inventory.gpus, node.blocks, node.gpu_count)
    return [[device for card in cards for device in card.devices] for cards in blocks]


def held_cards(probe: ProbeResult) -> set[int]:
    """Returns the indexes of the cards in use. The tool does not say which slice a process has."""
    indexes = {index for index, _ in gpu_holders(probe)} | set(probe.slurm.gpus if probe.slurm else ())
    return {gpu.index for gpu in probe.inventory.gpus if indexes & {gpu.index, None}}


def is_readable(device: Gpu) -> bool:
    """Without its used memory, we cannot rule out a process that is hidden from us."""
    return device.shares_memory or device.used_mib is not None
