"""What a fleet shows to the program that declares it."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict, cast

from pulumi import Output

SECRET_OUTPUTS = ("private_key", "record")


class Instance(TypedDict):
    """One node. The keys from `instance_id` on are there for cloud nodes only."""

    num: int
    name: str
    backend: Literal["ssh", "aws", "gcp"]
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


class FleetOutputs:
    name: Output[str]
    status: Output[Literal["active", "scheduled", "expired"]]
    price_per_hour: Output[float | None]
    """Of the running cloud nodes, in dollars. None where any price is unknown, and for an SSH fleet."""
    starts_at: Output[str | None]
    """When the reservation starts, in ISO 8601."""
    reclaimed_at: Output[str | None]
    """When the cloud begins to take the nodes back, in ISO 8601."""
    addresses: Output[list[str]]
    """Of the nodes that are neither stopped nor missing."""
    instances: Output[list[Instance]]
    """Sorted by `num`."""
    nccl: Output[dict[str, str]]
    """The NCCL and Gloo variables that suit every node."""
    security_group_id: Output[str | None]
    """The fleet's own AWS security group."""
    private_key: Output[str | None]
    """The login key of a cloud fleet that was given none. A secret."""

    def _type_outputs(self) -> None:
        self.instances = self.instances.apply(lambda listed: [_instance(one) for one in listed or ()])


def blank_outputs() -> dict[str, None]:
    return dict.fromkeys(FleetOutputs.__annotations__)


def _instance(sent: Mapping[str, Any]) -> Instance:
    """Pulumi sends every number as a float, and leaves out what is None."""
    nullable = ["internal_ip", "cpus", "memory_gb", "disk_gb", "gpu_name"]
    nullable += ["reservation", "price_per_hour"] if "instance_id" in sent else []
    whole = {
        name: int(sent[name])
        for name in ("num", "port", "cpus", "gpu_count", "blocks")
        if sent.get(name) is not None
    }
    return cast(Instance, {**dict.fromkeys(nullable), **sent, **whole})
