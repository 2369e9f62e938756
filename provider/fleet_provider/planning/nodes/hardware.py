"""Updates a node's hardware and status from what a probe found."""

from dataclasses import replace

from fleet_provider.model.gpus import model_name
from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import Inventory, ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.nodes import nccl
from fleet_provider.planning.nodes.health import health_of, with_health
from fleet_provider.spec import SshSpec


def with_probe(node: Node, probe: ProbeResult, record: FleetRecord[SshSpec] | None = None) -> Node:
    """Returns the node as a refresh saves it. With `record`, its claim is judged too."""
    node = _with_hardware(node, probe.inventory)
    return with_health(node, health_of(node, probe, record).to_save())


def with_host_probe(record: FleetRecord[SshSpec], node: Node, probe: ProbeResult) -> Node:
    """Does `with_probe` for a host that the fleet has claimed, and notes what its claim says."""
    node = with_probe(node, probe, record)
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
    if node.offer:
        return node
    return replace(
        node,
        cpus=inventory.cpus or node.cpus,
        memory_gb=inventory.memory_gb or node.memory_gb,
        gpu_name=model_name(inventory.gpus[0].name) if inventory.gpus else node.gpu_name,
        gpu_count=max(node.gpu_count, len(inventory.gpus)),
    )
