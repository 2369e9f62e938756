"""The type of one node. A `Client` returns it too, so this does not import Pulumi's SDK."""

from typing import Literal, NotRequired, TypedDict

from fleet_provider.spec import Backend


class Instance(TypedDict):
    """One node. The keys from `instance_id` on are there for cloud nodes only."""

    num: int
    name: str
    backend: Literal["ssh", Backend]
    hostname: str
    port: int
    internal_ip: str | None
    status: Literal["idle", "busy", "degraded", "unreachable", "stopped", "missing"]
    reason: str
    cpus: int | None
    memory_gb: float | None
    disk_gb: float | None
    gpu_name: str | None
    gpu_count: int
    blocks: int
    rdma_devices: list[str]
    instance_id: NotRequired[str]
    instance_type: NotRequired[str]
    region: NotRequired[str]
    zone: NotRequired[str]
    spot: NotRequired[bool]
    reservation: NotRequired[str | None]
    price_per_hour: NotRequired[float | None]
