"""One node of a fleet, as it was last seen."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Literal

from fleet_provider.planning.capacity import Offer
from fleet_provider.planning.gpus import model_name
from fleet_provider.planning.hardware import Inventory, Survey
from fleet_provider.planning.usage import is_occupied

Status = Literal["idle", "busy", "degraded", "unreachable", "stopped", "missing"]


@dataclass(frozen=True)
class Node:
    num: int
    backend: Literal["ssh", "aws", "gcp"]
    hostname: str
    port: int
    internal_ip: str | None = None
    status: Status = "idle"
    reason: str = ""
    """Why it is neither idle nor busy."""
    cpus: int | None = None
    memory_gb: float | None = None
    disk_gb: float | None = None
    gpu_name: str | None = None
    gpu_count: int = 0
    """What it should have. A card that drops out makes it degraded, and leaves this as it is."""
    rdma_devices: tuple[str, ...] = ()
    blocks: int = 1
    needs_repair: bool = False
    """It lacks its claim or its `env`, which the next update that reaches it puts back."""

    # SSH hosts only.
    host: str = ""
    """Its label in the spec."""
    applied: str = ""
    """The spec digest in its claim."""

    # Cloud nodes only.
    instance_id: str | None = None
    offer: Offer | None = None
    reservation: str | None = None
    placement_group: str | None = None
    host_keys: tuple[str, ...] = ()
    is_public: bool = False

    @property
    def is_healthy(self) -> bool:
        return self.status in ("idle", "busy")


def with_hardware(node: Node, inventory: Inventory) -> Node:
    """What the cloud's catalogue says of a node stands; the host tells the rest."""
    node = replace(
        node,
        disk_gb=inventory.disk_gb or node.disk_gb,
        rdma_devices=tuple(device.name for device in inventory.rdma),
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


def with_status(node: Node, survey: Survey) -> Node:
    if fault := gpu_fault(node, survey.inventory):
        return replace(node, status="degraded", reason=fault)
    return replace(node, status="busy" if is_occupied(survey) else "idle", reason="")


def gpu_fault(node: Node, inventory: Inventory) -> str | None:
    if inventory.gpu_tool == "unresponsive":
        return "its GPU tool does not answer"
    if len(inventory.gpus) < checkable_gpus(node):
        said = f" ({inventory.gpu_faults[0]})" if inventory.gpu_faults else ""
        return f"it shows {len(inventory.gpus)} of {node.gpu_count} GPUs{said}"
    # A driver's tool that fails where no card was ever seen is common on CPU hosts.
    return inventory.gpu_faults[0] if inventory.gpus and inventory.gpu_faults else None


def checkable_gpus(node: Node) -> int:
    """Default images have drivers for NVIDIA cards only, so other accelerators of a cloud go uncounted."""
    gpus = node.offer.machine.gpus if node.offer else None
    return 0 if gpus and gpus.vendor != "nvidia" else node.gpu_count


def free_numbers(used: Iterable[int], wanted: int) -> tuple[int, ...]:
    taken = set(used)
    return tuple(islice((num for num in count() if num not in taken), max(wanted, 0)))


def in_order(nodes: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(sorted(nodes, key=lambda node: node.num))
