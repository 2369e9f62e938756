"""The `Volume` resource."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack, cast

import pulumi
from pulumi import Output, ResourceOptions, dynamic

from fleet_provider.engine.dynamic_volume import VolumeProvider
from fleet_provider.spec import Backend
from pulumi_fleet.args import Arg, AssumeRoleArgs, Duration, Size
from pulumi_fleet.dropped_volumes import guard_rename
from pulumi_fleet.inputs import inputs_of
from pulumi_fleet.options import explicit_providers, finished_by, is_protected


class AwsAccountArgs(TypedDict, total=False):
    profile: Arg[str]
    assume_role: Arg[str | AssumeRoleArgs]


class GcpAccountArgs(TypedDict, total=False):
    project: Arg[str]


class VolumeTimeoutsArgs(TypedDict, total=False):
    ready: Arg[Duration]
    snapshot: Arg[Duration]
    delete: Arg[Duration]
    settle: Arg[Duration]


class VolumeArgs(TypedDict, total=False):
    """docs/reference/volume.md says what each field means."""

    backend: Arg[Backend]
    name: Arg[str]
    volume_id: Arg[str]
    snapshot: Arg[str]
    availability_zone: Arg[str]
    size: Arg[Size]
    type: Arg[str]
    iops: Arg[int]
    throughput: Arg[int]
    kms_key: Arg[str]
    tags: Arg[Mapping[str, Arg[str]]]
    final_snapshot: Arg[bool]
    adopt: Arg[bool]
    aws: Arg[AwsAccountArgs]
    gcp: Arg[GcpAccountArgs]
    preflight: Arg[Literal["on", "strict", "off"]]
    timeouts: Arg[VolumeTimeoutsArgs]


class VolumeOutputs:
    name: Output[str]
    """As given, or else the resource's name and a short hash of its owner."""
    backend: Output[Backend]
    """The cloud that it is in."""
    availability_zone: Output[str]
    """A fleet that mounts it is launched in this zone."""
    type: Output[str]
    """The cloud's type of disk."""
    size_gb: Output[int]
    """The size that it has now."""
    price_per_month: Output[float | None]
    """The list price in dollars. None if it cannot be read."""

    def _prepare(
        self, opts: ResourceOptions | None, args: Mapping[str, Any]
    ) -> tuple[dict[str, Any], ResourceOptions]:
        """Returns the properties and the options to register the resource with."""

        def finish(
            arguments: Mapping[str, Any], final: ResourceOptions, context: dict[str, Any]
        ) -> Mapping[str, Any]:
            # A fleet that mounts the volume reads this in a first preview, when the id is unknown.
            self._declared_volume = {name: value for name, value in arguments.items() if value is not None}
            context["protect"] = is_protected(final)
            return inputs_of(arguments, context, explicit_providers(final), under_policy=False)

        resource = cast(pulumi.CustomResource, self)
        properties = {**dict.fromkeys(VolumeOutputs.__annotations__), **args}
        return properties, finished_by(resource, opts, finish, VolumeArgs.__annotations__, ["record"])

    def _registered(self) -> None:
        # Pulumi sends every number as a float.
        self.size_gb = self.size_gb.apply(lambda size: size and int(size))
        guard_rename(cast(pulumi.CustomResource, self), self._declared_volume)


class Volume(dynamic.Resource, VolumeOutputs, module="fleet", name="Volume"):
    """An EBS volume or a Compute Engine disk that outlives machines. Give its `id` to a fleet's `mounts`.

    It grows in place, and is never replaced or shrunk. By default, a delete leaves a final snapshot.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        """Keeps our type token for a subclass. Under the token from Pulumi, our commands would miss it."""
        super(dynamic.Resource, cls).__init_subclass__(**options)

    def __init__(
        self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[VolumeArgs]
    ) -> None:
        super().__init__(VolumeProvider(), resource_name, *self._prepare(opts, args))
        self._registered()
