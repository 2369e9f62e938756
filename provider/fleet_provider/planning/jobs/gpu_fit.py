"""Decides whether a node suits a GPU request, and how much of it the request needs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fleet_provider.model.capacity import Accelerators, Offer
from fleet_provider.model.gpus import marketed_gb, model_name, same_model
from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import Gpu as Card
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.planning.launch.offers import gpu_faults
from fleet_provider.planning.nodes.blocks import count_blocks
from fleet_provider.planning.nodes.free_gpus import gpus_of_block
from fleet_provider.spec import CloudSpec, Gpu


def suitable_blocks(wanted: Gpu | None, node: Node, probe: ProbeResult) -> tuple[tuple[int, ...], int]:
    """Returns the blocks that suit, free or not, and how many the job takes. With no request, all."""
    if wanted is None:
        return tuple(range(node.blocks)), node.blocks
    needs: dict[int, int] = {}
    for block in range(node.blocks):
        kinds = _kinds(node, gpus_of_block(node, probe, block))
        counts = [_blocks_needed(wanted, kind, node.blocks) for kind in kinds]
        if all(counts):
            needs[block] = max(counts)
    return tuple(needs), max(needs.values(), default=1)


def may_suit(wanted: Gpu | None, node: Node) -> bool:
    """Guesses from its saved hardware whether a node that we cannot see would suit."""
    if wanted is None:
        return True
    named = not wanted.name or any(same_model(name, node.gpu_name or "") for name in wanted.name)
    return named and node.gpu_count >= (wanted.count.min or 0)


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


def visible_cards(
    wanted: Gpu | None, node: Node, probe: ProbeResult, blocks: Iterable[int]
) -> tuple[Card, ...]:
    """Returns the cards that the job sees. Its blocks may hold more than it asked for."""
    cards = tuple(card for block in blocks for card in gpus_of_block(node, probe, block))
    return cards if wanted is None or wanted.count.max is None else cards[: int(wanted.count.max)]


def _kinds(node: Node, cards: Sequence[Card]) -> set[Accelerators | None]:
    """Describes the node's GPUs once for each kind of card, as if all were of that kind.

    For a cloud node, the catalogue's description is used.
    """
    if node.offer:
        return {node.offer.machine.gpus}
    total = len(cards) * node.blocks
    return {
        Accelerators(
            card.vendor, model_name(card.name), total, card.memory_mib and marketed_gb(card.memory_mib)
        )
        for card in cards
    } or {None}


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
