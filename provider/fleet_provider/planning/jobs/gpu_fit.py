"""Decides whether a node suits a GPU request, how much of it the request needs, and which GPUs it gets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from fleet_provider.model.capacity import Accelerators, Offer
from fleet_provider.model.gpus import marketed_gb, model_name, same_model
from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import Gpu as Card
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.planning.launch.offers import gpu_faults
from fleet_provider.planning.nodes.blocks import count_blocks
from fleet_provider.planning.nodes.free_gpus import devices_by_block, held_cards, is_readable, leased_blocks
from fleet_provider.spec import CloudSpec, Gpu

_Pool = dict[Card, float | None]
"""Devices, with the gigabytes that each is sold with."""


@dataclass(frozen=True)
class Fit:
    """Any `count` of the blocks in `candidates` hold what the job asks for."""

    candidates: tuple[int, ...]
    count: int


def fit(wanted: Gpu | None, node: Node, probe: ProbeResult, *, if_idle: bool = False) -> Fit | None:
    """Finds the fewest free blocks that meet the request. With no request, the job takes all of them.

    With `if_idle`, the blocks need not be free.
    """
    blocks = dict(enumerate(devices_by_block(node, probe)))
    devices = [device for share in blocks.values() for device in share]
    unfree = set() if if_idle else _unfree(devices, probe)
    if not if_idle:
        leased = leased_blocks(node, probe)
        blocks = {num: share for num, share in blocks.items() if num not in leased and not probe.containers}
    if wanted is None or 0 in wanted.count or not devices:
        free = tuple(num for num, share in blocks.items() if unfree.isdisjoint(share))
        count = node.blocks
        if wanted is None and not if_idle and probe.slurm and probe.slurm.running:
            return None
        if wanted is not None:
            # The probe sees no Trainium or TPU, so there the catalogue decides.
            listed = node.offer.machine.gpus if node.offer and not devices else None
            count = _blocks_needed(wanted, listed, node.blocks)
        return Fit(free, count) if 0 < count <= len(free) else None
    for pool in _pools(wanted, node, devices):
        shares = {num: [device for device in share if device in pool] for num, share in blocks.items()}
        free_shares = {num: share for num, share in shares.items() if share and unfree.isdisjoint(share)}
        if found := _fewest_blocks(wanted, pool, free_shares):
            return found
    return None


def visible_cards(
    wanted: Gpu | None, node: Node, probe: ProbeResult, blocks: Iterable[int]
) -> tuple[Card, ...]:
    """Returns the cards or slices that the job sees. Its blocks may hold more than it asked for."""
    shares = devices_by_block(node, probe)
    devices = [device for block in blocks for device in shares[block] if device.slices is None]
    if wanted is None:
        # CUDA does not show whole cards beside a slice.
        return tuple([device for device in devices if not device.is_slice] or devices)
    unfree = _unfree(devices, probe)
    pools = _pools(wanted, node, [device for device in devices if device not in unfree])
    picks = [pick for pool in pools if (pick := _pick(wanted, pool, list(pool)))]
    return max(picks, key=lambda pick: (not pick[0].is_slice, len(pick)), default=())


def may_suit(wanted: Gpu | None, node: Node) -> bool:
    """Guesses from its saved hardware whether a node that we cannot see would suit."""
    if wanted is None:
        return True
    suitable = (
        count
        for model, count in node.gpus_by_model.items()
        if not wanted.name or any(same_model(name, model) for name in wanted.name)
    )
    return sum(suitable) >= (wanted.count.min or 0)


def offer_suits(wanted: Gpu | None, spec: CloudSpec, offer: Offer) -> bool:
    gpus = offer.machine.gpus
    blocks = count_blocks(spec.blocks, offer.machine.cpus, gpus.count if gpus else 0) or 1
    return wanted is None or _blocks_needed(wanted, gpus, blocks) > 0


def may_supply(wanted: Gpu | None, spec: CloudSpec, nodes: Iterable[Node]) -> bool:
    """Returns whether a new node might suit. Only the cloud's offers can say for sure."""
    if wanted is None or 0 in wanted.count:
        return True
    offers = [node.offer for node in nodes if node.offer]
    if offers and (spec.placement == "cluster" or spec.reservation):
        return offer_suits(wanted, spec, offers[0])
    if (own := spec.resources.gpu) is None:
        return bool(spec.instance_types or spec.reservation)
    models = [same_model(name, other) for name in wanted.name for other in own.name]
    return (not models or any(models)) and (own.count.max is None or own.count.max >= (wanted.count.min or 0))


def _unfree(devices: Iterable[Card], probe: ProbeResult) -> set[Card]:
    held = held_cards(probe)
    return {
        device
        for device in devices
        if device.index in held or not (is_readable(device) or device.slices == ())
    }


def _pools(wanted: Gpu, node: Node, devices: Iterable[Card]) -> Iterator[_Pool]:
    """Yields the sets of suitable devices that one job can use together, the best first.

    Cards of one kind come before a vendor's mixed cards, and slices come last.
    """
    kinds: dict[tuple[bool, Accelerators], list[Card]] = defaultdict(list)
    for device in devices:
        if device.slices is None:
            kinds[device.is_slice, _kind(node, device)].append(device)
    mixed: dict[str, _Pool] = defaultdict(dict)
    slices: list[_Pool] = []
    for is_slice, kind in sorted(kinds, key=lambda key: -(key[1].memory_gb or 0)):
        if not _suits(wanted, kind):
            continue
        pool: _Pool = dict.fromkeys(kinds[is_slice, kind], kind.memory_gb)
        if is_slice:
            slices.append(pool)
        else:
            mixed[kind.vendor] |= pool
            yield pool
    yield from mixed.values()
    yield from slices


@lru_cache(maxsize=256)
def _suits(wanted: Gpu, kind: Accelerators) -> bool:
    """Judges one device, leaving out what the request asks of them all together."""
    each = {"count": Gpu().count, "total_memory": None}
    return not any(gpu_faults(wanted.model_copy(update=each), kind))


def _kind(node: Node, device: Card) -> Accelerators:
    """Describes one device. For a cloud node's card, the catalogue's description is used."""
    if device.is_slice:
        return Accelerators(device.vendor, device.name, 1, (device.memory_mib or 0) // 1024)
    if node.offer and node.offer.machine.gpus:
        return replace(node.offer.machine.gpus, count=1)
    memory_gb = device.memory_mib and marketed_gb(device.memory_mib)
    return Accelerators(device.vendor, model_name(device.name), 1, memory_gb)


def _fewest_blocks(wanted: Gpu, pool: _Pool, shares: Mapping[int, Sequence[Card]]) -> Fit | None:
    """Blocks may hold unequal shares, and a lease may get any candidates, so the poorest must do."""
    richest = sorted(
        shares, key=lambda num: (-len(shares[num]), -sum(pool[device] or 0 for device in shares[num]))
    )
    for count in range(1, len(richest) + 1):
        end = count - 1
        while end < len(richest):
            poorest = [device for num in richest[end + 1 - count : end + 1] for device in shares[num]]
            if not _pick(wanted, pool, poorest):
                break
            end += 1
        if end >= count:
            return Fit(tuple(sorted(richest[:end])), count)
    return None


def _pick(wanted: Gpu, pool: _Pool, devices: Sequence[Card]) -> tuple[Card, ...]:
    """Returns as many of the devices as the request allows, or none if they do not meet it."""
    most = len(devices) if wanted.count.max is None else int(wanted.count.max)
    # A CUDA process uses one slice, and NCCL joins none. So only a job that names them gets several.
    if devices and devices[0].is_slice and not wanted.name:
        most = min(most, 1)
    picked = sorted(devices, key=lambda device: -(pool[device] or 0))[:most]
    memory = sum(pool[device] or 0 for device in picked)
    suits = len(picked) in wanted.count and (not wanted.total_memory or memory in wanted.total_memory)
    return tuple(picked) if suits else ()


def _blocks_needed(wanted: Gpu, gpus: Accelerators | None, blocks: int) -> int:
    """Returns the fewest blocks that meet the request, or 0 if no number does."""
    if gpus is None:
        return int(0 in wanted.count)
    for taken in range(1, blocks + 1):
        count = gpus.count * taken // blocks
        seen = count if wanted.count.max is None else min(count, int(wanted.count.max))
        if not any(gpu_faults(wanted, replace(gpus, count=seen))):
            return taken
    return 0
