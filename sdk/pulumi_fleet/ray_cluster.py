"""The `RayCluster` resource."""

import asyncio
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import pulumi
from pulumi import Output, ResourceOptions, dynamic

from fleet_provider.engine.dynamic_ray import RayProvider
from pulumi_fleet.args import Arg, Duration, ListArg
from pulumi_fleet.fleet import Fleet
from pulumi_fleet.options import finished_by
from pulumi_fleet.outputs import FleetOutputs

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


class RayCluster(dynamic.Resource, RayOutputs, module="fleet", name="RayCluster"):
    """Runs Ray on every node of a fleet. Workers join and leave in place, as the fleet's nodes do."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Keeps our type token for a subclass. Under the token from Pulumi, our commands would miss it."""
        super(dynamic.Resource, cls).__init_subclass__(**options)

    def __init__(
        self,
        resource_name: str,
        opts: ResourceOptions | None = None,
        *,
        fleet: "Fleet | native.Fleet",
        **args: Unpack[RayClusterArgs],
    ) -> None:
        if not isinstance(fleet, FleetOutputs):
            raise pulumi.RunError(
                f"`fleet` of the Ray cluster {resource_name} must be a Fleet of this program."
            )
        if taken := args.keys() & {*RayOutputs.__annotations__, "context"}:
            hint = ' To choose a version, give packages=["ray[default]==VERSION"].' * ("version" in taken)
            raise pulumi.RunError(f"`{min(taken)}` is not an argument of a Ray cluster.{hint}")

        def finish(
            arguments: Mapping[str, Any], _: ResourceOptions, context: dict[str, Any]
        ) -> dict[str, Any]:
            inputs = {name: _sendable(value) for name, value in arguments.items() if value is not None}
            if "packages" in inputs:
                # A package's address may hold a password.
                inputs["packages"] = Output.secret(inputs["packages"])
            # If the fleet fails, Pulumi never awaits these, and Python would warn of a bare coroutine.
            awaited = {"urn": context["urn"], "secret_nodes": fleet.instances.is_secret()}
            ours = {name: asyncio.ensure_future(value) for name, value in awaited.items()}
            return inputs | {"context": context | {"organization": pulumi.get_organization()} | ours}

        properties = {
            **dict.fromkeys(RayOutputs.__annotations__),
            **args,
            "fleet": Output.secret(fleet.record),
        }
        opts = finished_by(
            self, opts, finish, ["fleet", *RayClusterArgs.__annotations__], ("token", "record")
        )
        super().__init__(RayProvider(), resource_name, properties, opts)
        self.nodes = self.nodes.apply(lambda nodes: [_typed(node) for node in nodes or ()])


def _sendable(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_sendable(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _typed(node: RayNode) -> RayNode:
    """Makes `num` an integer again, as Pulumi sends every number as a float."""
    return {**node, "num": int(node["num"])}
