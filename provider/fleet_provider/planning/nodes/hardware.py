"""Updates a node's hardware and status from what a probe found."""

from dataclasses import replace

from fleet_provider.model.gpus import model_name
from fleet_provider.model.nodes import Node, checkable_gpus
from fleet_provider.model.probe_result import Inventory, ProbeResult
from fleet_provider.planning.nodes import nccl
from fleet_provider.planning.nodes.in_use import is_occupied


def with_probe(node: Node, probe: ProbeResult) -> Node:
    node = _with_hardware(node, probe.inventory)
    if fault := gpu_fault(node, probe.inventory):
        return replace(node, status="degraded", reason=fault)
    return replace(node, status="busy" if is_occupied(probe) else "idle", reason="")


def _with_hardware(node: Node, inventory: Inventory) -> Node:
    """What the cloud's catalogue says of a node stands; the host tells the rest."""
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


def gpu_fault(node: Node, inventory: Inventory) -> str | None:
    if inventory.gpu_tool == "unresponsive":
        return "its GPU tool does not answer"
    if len(inventory.gpus) < checkable_gpus(node):
        said = f" ({inventory.gpu_faults[0]})" if inventory.gpu_faults else ""
        return f"it shows {len(inventory.gpus)} of {node.gpu_count} GPUs{said}"
    # A driver's tool that fails where no card was ever seen is common on CPU hosts.
    return inventory.gpu_faults[0] if inventory.gpus and inventory.gpu_faults else None
