"""The `SlurmCluster` resource."""

from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from pulumi import Output, ResourceOptions

from fleet_provider.engine.dynamic_slurm import SlurmProvider
from pulumi_fleet._cluster import ClusterResource
from pulumi_fleet.args import Arg, Duration, ListArg
from pulumi_fleet.fleet import Fleet

if TYPE_CHECKING:
    from pulumi_fleet import native


class SlurmClusterArgs(TypedDict, total=False):
    """docs/guides/slurm.md says what each field means."""

    extra_conf: ListArg[str]
    state_dir: Arg[str]
    force_destroy: Arg[bool]
    timeout: Arg[Duration]


class SlurmNode(TypedDict):
    num: int
    name: str
    role: Literal["controller", "worker"]
    internal_ip: str
    status: Literal["alive", "drained", "dead", "unreachable", "stopped"]
    reason: str


class SlurmOutputs:
    """The outputs. On the resource's own class, Pulumi would take these annotations for its output types."""

    controller: Output[str | None]
    """The name of the controller's node. None while the fleet has no nodes."""
    version: Output[str | None]
    """Slurm's release, such as "23.11"."""
    nodes: Output[list[SlurmNode]]
    """Sorted by `num`."""


class SlurmCluster(SlurmOutputs, ClusterResource, module="fleet", name="SlurmCluster"):
    """Runs Slurm on every node of a fleet. Nodes join and leave in place, as the fleet changes."""

    _scheduler = "Slurm"

    def __init__(
        self,
        resource_name: str,
        opts: ResourceOptions | None = None,
        *,
        fleet: "Fleet | native.Fleet",
        **args: Unpack[SlurmClusterArgs],
    ) -> None:
        fields, outputs = SlurmClusterArgs.__annotations__, SlurmOutputs.__annotations__
        self._declare(SlurmProvider(), resource_name, opts, fleet, args, fields, outputs)
