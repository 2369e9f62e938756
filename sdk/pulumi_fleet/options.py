"""Builds a resource's inputs from its options, once the program's transformations have run."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pulumi
from pulumi import ResourceOptions, ResourceTransformationArgs, ResourceTransformationResult

from fleet_provider.engine.tokens import DYNAMIC_VOLUME
from fleet_provider.errors import FleetError
from fleet_provider.planning.stack_config import PACKAGES
from fleet_provider.startup import require_unix
from pulumi_fleet.inputs import inputs_of
from pulumi_fleet.outputs import nodes_are_secret

_ENV_ENTRY = re.compile(r"""env(?:\.|\[")(\w+|\*)(?:"\])?""")

Finish = Callable[[Mapping[str, Any], ResourceOptions, dict[str, Any]], Mapping[str, Any]]
"""Takes the arguments, the options and the context. Returns the inputs."""


def finished_by(
    resource: pulumi.Resource,
    opts: ResourceOptions | None,
    finish: Finish,
    fields: Iterable[str],
    secret_outputs: Iterable[str] = (),
) -> ResourceOptions:
    """Returns options under which `finish` runs after every transformation of the resource or its parents."""
    try:
        require_unix()
    except FleetError as error:
        raise pulumi.RunError(error) from None

    def last(args: ResourceTransformationArgs) -> ResourceTransformationResult | None:
        if args.resource is not resource:
            return None
        # The option, unlike the flag that diff returns, also holds for `pulumi up --replace`.
        ours = ResourceOptions(delete_before_replace=True, additional_secret_outputs=list(secret_outputs))
        final = ResourceOptions.merge(args.opts, ours)
        if "*" in (final.ignore_changes or ()):
            # `context` must not be ignored: it has the owner, and whether this is a preview.
            final.ignore_changes = list(fields)
        reserved = {name: value for name, value in args.props.items() if name == "__provider"}
        if reserved and (final.import_ or final.id is not None):
            remedy = (
                "To use a volume that exists, give `volume_id`, or import it as a pulumi_fleet.native.Volume."
                if args.type_ == DYNAMIC_VOLUME
                else "To take over a fleet, set adopt=True, or import it as a pulumi_fleet.native.Fleet."
            )
            raise pulumi.RunError(
                f"{args.name} cannot take the option `import_` or `id`, as Pulumi has neither for a dynamic "
                f"resource. {remedy}"
            )
        context = {
            # As an Output it would depend on the parent, and so on the parent's children: a cycle.
            "urn": pulumi.create_urn(args.name, args.type_, final.parent).future(),
            "preview": pulumi.runtime.is_dry_run(),
        } | ({"retain_on_delete": True} if final.retain_on_delete else {})
        arguments = {name: value for name, value in args.props.items() if name not in reserved}
        blanks = dict.fromkeys(arguments)
        return ResourceTransformationResult(
            {**blanks, **finish(arguments, final, context), **reserved}, final
        )

    def first(args: ResourceTransformationArgs) -> None:
        if args.resource is resource:
            # Pulumi is iterating over this list, which ends with the parents' transformations.
            resource._transformations.append(last)

    return ResourceOptions.merge(ResourceOptions(transformations=[first]), opts)


def fleet_inputs(
    arguments: Mapping[str, Any], opts: ResourceOptions, context: dict[str, Any]
) -> Mapping[str, Any]:
    """Builds a fleet's inputs. It is the `Finish` of both the dynamic and the native fleet."""
    if arguments.get("mounts"):
        from pulumi_fleet.dropped_volumes import guard_mounts

        guard_mounts(arguments["mounts"])
    context["protect"] = is_protected(opts)
    context["secret_nodes"] = nodes_are_secret(arguments)
    ignored = opts.ignore_changes or ()
    names = [found[1] for path in ignored if (found := _ENV_ENTRY.fullmatch(path))]
    if names or "env" in ignored:
        context["ignored_env"] = "env" in ignored or "*" in names or names
    return inputs_of(arguments, context, explicit_providers(opts))


def is_protected(opts: ResourceOptions) -> bool:
    inherited = opts.parent is not None and getattr(opts.parent, "_protect", None)
    return bool(inherited if opts.protect is None else opts.protect)


def explicit_providers(opts: ResourceOptions) -> set[str]:
    """Returns the packages whose resources would get an explicit provider under these options."""
    given = opts.providers.values() if isinstance(opts.providers, Mapping) else opts.providers or ()
    inherited = [opts.parent.get_provider(f"{name}:index:Any") for name in PACKAGES] if opts.parent else []
    return {provider.package for provider in (opts.provider, *given, *inherited) if provider}
