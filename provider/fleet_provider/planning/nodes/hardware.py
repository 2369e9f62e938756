"""Updates a node's hardware and status from what a probe found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.model.gpus import model_name
from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import Gpu, Inventory, ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.nodes import nccl
from fleet_provider.planning.nodes.free_gpus import model_of
from fleet_provider.planning.nodes.health import health_of, with_health
from fleet_provider.planning.nodes.internal_ips import with_current_ip
from fleet_provider.spec import SshSpec


def with_probe(node: Node, probe: ProbeResult, record: FleetRecord[SshSpec] | None = None) -> Node:
    """Returns the node as a refresh saves it. With `record`, its claim is judged too."""
    node = _with_hardware(node, probe.inventory)
    if 0 < node.access_due <= probe.revoked_at:
        node = replace(node, access_due=0)
    return with_health(node, health_of(node, probe, record).to_save())


def with_host_probe(record: FleetRecord[SshSpec], node: Node, probe: ProbeResult) -> Node:
    """Does `with_probe` for a host that the fleet has claimed, and notes what its claim says."""
    node = with_probe(with_current_ip(record, node, probe.inventory), probe, record)
    if probe.claim is None:
        return replace(node, needs_repair=True)
    return node if node.status == "missing" else replace(node, applied=probe.claim.progress.applied)


def _with_hardware(node: Node, inventory: Inventory) -> Node:
    """Takes the hardware from the probe, except for what the cloud's catalogue already gives."""
    node = replace(
        node,
        disk_gb=inventory.disk_gb or node.disk_gb,
        rdma_devices=tuple(device.name for device in inventory.rdma),
        nccl=nccl.derive(inventory, node.internal_ip),
    )
    if not node.offer:
        node = replace(
            node, cpus=inventory.cpus or node.cpus, memory_gb=inventory.memory_gb or node.memory_gb
        )
    return _with_cards(node, inventory.gpus)


def _with_cards(node: Node, cards: Sequence[Gpu]) -> Node:
    """While a card is missing, the node keeps what was saved of all of them."""
    if not cards or len(cards) < node.gpu_count:
        return node
    if not node.offer:
        counts = Counter(model_name(card.name) for card in cards)
        main = max(cards, key=lambda card: (counts[model_name(card.name)], card.memory_mib or 0))
        node = replace(node, gpu_name=model_name(main.name), gpu_count=len(cards))
    models = dict(Counter(model_of(node, device) for card in cards for device in card.devices))
    return replace(node, gpu_models={} if list(models) == [node.gpu_name] else models)
