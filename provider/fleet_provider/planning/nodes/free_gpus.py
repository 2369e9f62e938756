"""Decides which GPUs and blocks of a node are free. The probe is None if we could not look at the node."""

from dataclasses import dataclass

from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import Gpu, ProbeResult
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
    if probe is None:
        return GpuCount(node.gpu_count, 0, node.gpu_count if node.is_running else 0)
    cards = probe.inventory.gpus
    total = max(node.gpu_count, len(cards))
    if probe.cordon or probe.is_closing or probe.containers or len(leased_blocks(node, probe)) == node.blocks:
        return GpuCount(total)
    leased = {gpu for block in leased_blocks(node, probe) for gpu in gpus_of_block(node, probe, block)}
    untaken = set(cards) - leased - _held(probe)
    free = 0 if health_of(node, probe).faults else sum(_is_readable(gpu) for gpu in untaken)
    return GpuCount(total, free, total - len(cards) + len(untaken) - free)


def leased_blocks(node: Node, probe: ProbeResult) -> frozenset[int]:
    every = frozenset(range(node.blocks))
    if any(not lease.blocks or lease.out_of != node.blocks for lease in probe.leases):
        return every
    return every & {block for lease in probe.leases for block in lease.blocks}


def busy_blocks(node: Node, probe: ProbeResult) -> frozenset[int]:
    """Returns the blocks that are leased or have a GPU in use. A labelled container takes the whole node."""
    held = _held(probe)
    return leased_blocks(node, probe) | {
        block
        for block in range(node.blocks)
        if probe.containers or held.intersection(gpus_of_block(node, probe, block))
    }


def free_blocks(node: Node, probe: ProbeResult | None) -> tuple[int, ...]:
    if probe is None or probe.cordon or probe.is_closing or health_of(node, probe).faults:
        return ()
    busy = busy_blocks(node, probe)
    return tuple(
        block
        for block in range(node.blocks)
        if block not in busy and all(map(_is_readable, gpus_of_block(node, probe, block)))
    )


def gpus_of_block(node: Node, probe: ProbeResult, block: int) -> tuple[Gpu, ...]:
    """Returns a run of neighbouring cards, as those tend to share a switch. A lost card shifts no other."""
    cards = probe.inventory.gpus
    total = max([node.gpu_count, *(gpu.index + 1 for gpu in cards)])
    return tuple(gpu for gpu in cards if gpu.index * node.blocks // total == block)


def _held(probe: ProbeResult) -> set[Gpu]:
    indexes = {index for index, _ in gpu_holders(probe)}
    return {gpu for gpu in probe.inventory.gpus if indexes & {gpu.index, None}}


def _is_readable(gpu: Gpu) -> bool:
    """Without its used memory, we cannot rule out a process that is hidden from us."""
    return gpu.used_mib is not None
