"""The plugin's resources."""

import os
from typing import Self, TypedDict, Unpack

import pulumi
from pulumi import Output, ResourceOptions

from fleet_provider.engine.plugin import PACKAGE, RESOURCE_TYPE
from pulumi_fleet.args import Arg, AssumeRoleArgs, FleetArgs
from pulumi_fleet.inputs import from_file, inputs_of
from pulumi_fleet.outputs import FleetOutputs, blank_outputs, nodes_are_secret


class ProviderArgs(TypedDict, total=False):
    aws_region: Arg[str]
    aws_profile: Arg[str]
    aws_assume_role: Arg[str | AssumeRoleArgs]
    gcp_region: Arg[str]
    gcp_project: Arg[str]
    organization: Arg[str]


class Provider(pulumi.ProviderResource):
    """One account's credentials and defaults, for the resource option `provider`."""

    def __init__(
        self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[ProviderArgs]
    ) -> None:
        super().__init__(PACKAGE, resource_name, dict(args), opts)


class PluginOutputs(FleetOutputs):
    record: Output[str]
    """The saved state, for `get_fleet` and `select_fleet`. A secret, whose content is not for programs."""


class Fleet(pulumi.CustomResource, PluginOutputs):
    """Takes the arguments of `pulumi_fleet.Fleet`, and gives its outputs."""

    def __init__(
        self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[FleetArgs]
    ) -> None:
        # `pulumi up --replace` asks the plugin for no diff, and would create first.
        opts = ResourceOptions.merge(opts, ResourceOptions(delete_before_replace=True))
        # The program's policy functions are told the owner.
        urn = pulumi.create_urn(resource_name, RESOURCE_TYPE, opts.parent).future()
        context = {"urn": urn, "preview": pulumi.runtime.is_dry_run(), "secret_nodes": nodes_are_secret(args)}
        inputs = {"record": None} | blank_outputs() | inputs_of(args, context)
        super().__init__(RESOURCE_TYPE, resource_name, inputs, opts)
        self._type_outputs()

    @classmethod
    def from_yaml(
        cls,
        resource_name: str,
        path: str | os.PathLike[str],
        opts: ResourceOptions | None = None,
        **overrides: Unpack[FleetArgs],
    ) -> Self:
        """Like `pulumi_fleet.Fleet.from_yaml`."""
        return cls(resource_name, opts, **from_file(path, overrides))
