"""What the `RayCluster` and `SlurmCluster` resources share."""

import asyncio
import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakKeyDictionary

import pulumi
from pulumi import Output, ResourceOptions, dynamic

from pulumi_fleet.options import finished_by
from pulumi_fleet.outputs import FleetOutputs

if TYPE_CHECKING:
    from pulumi_fleet import native
    from pulumi_fleet.fleet import Fleet

_clusters: "WeakKeyDictionary[FleetOutputs, tuple[str, str]]" = WeakKeyDictionary()
"""The scheduler and the name of each fleet's first cluster."""


class ClusterResource(dynamic.Resource):
    _scheduler: ClassVar[str]
    _secret_fields: ClassVar[tuple[str, ...]] = ()
    _secret_outputs: ClassVar[tuple[str, ...]] = ("record",)
    _version_hint: ClassVar[str] = ""

    def __init_subclass__(cls, **options: Any) -> None:
        """Keeps our type token for a subclass. Under the token from Pulumi, our commands would miss it."""
        if ClusterResource in cls.__bases__:
            super().__init_subclass__(**options)
        else:
            super(dynamic.Resource, cls).__init_subclass__(**options)

    def _declare(
        self,
        provider: dynamic.ResourceProvider,
        resource_name: str,
        opts: ResourceOptions | None,
        fleet: "Fleet | native.Fleet",
        args: Mapping[str, Any],
        fields: Collection[str],
        outputs: Collection[str],
    ) -> None:
        scheduler = self._scheduler
        if not isinstance(fleet, FleetOutputs):
            raise pulumi.RunError(
                f"`fleet` of the {scheduler} cluster {resource_name} must be a Fleet of this program."
            )
        if taken := args.keys() & {*outputs, "context"}:
            hint = self._version_hint * ("version" in taken)
            raise pulumi.RunError(f"`{min(taken)}` is not an argument of a {scheduler} cluster.{hint}")
        if (first := _clusters.get(fleet)) and "Slurm" in (scheduler, first[0]):
            raise pulumi.RunError(
                f"The {first[0]} cluster {first[1]} and the {scheduler} cluster {resource_name} have the "
                "same fleet, and would hand out the same GPUs. Remove one, or give each its own fleet."
            )
        _clusters.setdefault(fleet, (scheduler, resource_name))

        def finish(
            arguments: Mapping[str, Any], _: ResourceOptions, context: dict[str, Any]
        ) -> dict[str, Any]:
            inputs = {name: _sendable(value) for name, value in arguments.items() if value is not None}
            inputs |= {name: Output.secret(inputs[name]) for name in self._secret_fields if name in inputs}
            # If the fleet fails, Pulumi never awaits these, and Python would warn of a bare coroutine.
            awaited = {"urn": context["urn"], "secret_nodes": fleet.instances.is_secret()}
            if scheduler == "Slurm":
                # A preview can then check the hosts of a fleet whose record is not known yet.
                awaited["fleet_urn"] = fleet.urn.future()
            ours = {name: asyncio.ensure_future(value) for name, value in awaited.items()}
            return inputs | {"context": context | {"organization": pulumi.get_organization()} | ours}

        properties = {**dict.fromkeys(outputs), **args, "fleet": Output.secret(fleet.record)}
        opts = finished_by(self, opts, finish, ["fleet", *fields], self._secret_outputs)
        super().__init__(provider, resource_name, properties, opts)
        self.nodes: Output[Any] = self.nodes.apply(lambda nodes: [_typed(node) for node in nodes or ()])


def _sendable(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_sendable(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _typed(node: dict[str, Any]) -> dict[str, Any]:
    """Makes `num` an integer again, as Pulumi sends every number as a float."""
    return {**node, "num": int(node["num"])}
