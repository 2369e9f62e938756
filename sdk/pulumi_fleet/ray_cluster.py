"""The `RayCluster` resource."""

from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from pulumi import Output, ResourceOptions

from fleet_provider.engine.dynamic_ray import RayProvider
from pulumi_fleet._cluster import ClusterResource
from pulumi_fleet.args import Arg, Duration, ListArg
from pulumi_fleet.fleet import Fleet

if TYPE_CHECKING:
    from pulumi_fleet import native


class RayClusterArgs(TypedDict, total=False):
    """docs/guides/ray.md says what each field means."""

    python: Arg[str]
    packages: ListArg[str]
    start_options: ListArg[str]
    port: Arg[int]
    dashboard_port: Arg[int]
    force_destroy: Arg[bool]
    timeout: Arg[Duration]


class RayNode(TypedDict):
    num: int
    name: str
    role: Literal["head", "worker"]
    internal_ip: str
    status: Literal["alive", "dead", "unreachable", "stopped"]
    reason: str


class RayOutputs:
    """The outputs. On the resource's own class, Pulumi would take these annotations for its output types."""

    address: Output[str | None]
    """The head's address on the fleet's internal network. None while the fleet has no nodes."""
    version: Output[str | None]
    """The version of Ray."""
    nodes: Output[list[RayNode]]
    """Sorted by `num`."""
    token: Output[str]
    """The value for RAY_AUTH_TOKEN. It is a secret."""


class RayCluster(RayOutputs, ClusterResource, module="fleet", name="RayCluster"):
    """Runs Ray on every node of a fleet. Workers join and leave in place, as the fleet's nodes do."""

    _scheduler = "Ray"
    # A package's address may hold a password.
    _secret_fields = ("packages",)
    _secret_outputs = ("token", "record")
    _version_hint = ' To choose a version, give packages=["ray[default]==VERSION"].'

    def __init__(
        self,
        resource_name: str,
        opts: ResourceOptions | None = None,
        *,
        fleet: "Fleet | native.Fleet",
        **args: Unpack[RayClusterArgs],
    ) -> None:
        fields, outputs = RayClusterArgs.__annotations__, RayOutputs.__annotations__
        self._declare(RayProvider(), resource_name, opts, fleet, args, fields, outputs)
