"""Look-ups for a program. Each runs in every preview and update, and changes nothing."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, Unpack

import pulumi
from pulumi import Input, InvokeOptions, Output

from fleet_provider.engine.plugin import function_token
from fleet_provider.lifecycle.offer_outputs import OfferEntry, ReservationEntry
from pulumi_fleet.args import Arg, AwsOptionsArgs, FleetArgs, GcpOptionsArgs, GpuArgs, ListArg
from pulumi_fleet.inputs import arguments_of
from pulumi_fleet.instance import Instance
from pulumi_fleet.native.hints import restored
from pulumi_fleet.native.resources import Fleet
from pulumi_fleet.outputs import FleetOutputs

Reference: TypeAlias = Fleet | os.PathLike[str] | Input[str]


class Offers(TypedDict):
    offers: list[OfferEntry]
    """The best first."""
    rejected: dict[str, int]
    """How many offers each reason ruled out."""


class Reservations(TypedDict):
    reservations: list[ReservationEntry]
    """The roomiest first. A resource group, or a name used in several zones, has more than one."""


class Selection(TypedDict):
    fleet: str
    """The name of the fleet."""
    nodes: list[Instance]
    """As many of its free nodes as were asked for."""


def get_offers(opts: InvokeOptions | None = None, **args: Unpack[FleetArgs]) -> Output[Offers]:
    """Lists the machines that a fleet with these fields could launch."""
    return _call("get_offers", args, opts)


def get_reservation(
    reservation: Input[str],
    *,
    regions: ListArg[str] = None,
    aws: Arg[AwsOptionsArgs] = None,
    gcp: Arg[GcpOptionsArgs] = None,
    opts: InvokeOptions | None = None,
) -> Output[Reservations]:
    """Returns a reservation's place, state and room, as the cloud describes them."""
    arguments = {"reservation": reservation, "regions": regions, "aws": aws, "gcp": gcp}
    return _call("get_reservation", arguments, opts)


def get_fleet(fleet: Reference, opts: InvokeOptions | None = None) -> Output[dict[str, Any]]:
    """Returns the outputs of a fleet as it is now, without its private key."""
    return _as_secret_as_nodes([fleet], _call("get_fleet", {"fleet": _reference(fleet)}, opts))


def select_fleet(
    fleets: Sequence[Reference],
    *,
    nodes: Input[int] = 1,
    gpu: Arg[int | str | GpuArgs] = None,
    opts: InvokeOptions | None = None,
) -> Output[Selection]:
    """Returns the smallest of these fleets that has enough free nodes now, or fails. It reserves nothing."""
    arguments = {"fleets": list(map(_reference, fleets)), "nodes": nodes, "gpu": gpu}
    return _as_secret_as_nodes(fleets, _call("select_fleet", arguments, opts))


RESULTS: dict[str, type] = {
    "get_offers": Offers,
    "get_reservation": Reservations,
    "get_fleet": FleetOutputs,
    "select_fleet": Selection,
}


def _call(name: str, arguments: Mapping[str, Any], opts: InvokeOptions | None) -> Output[Any]:
    result = pulumi.runtime.invoke_output(function_token(name), arguments_of(arguments), opts)
    return result.apply(lambda sent: restored(sent, RESULTS[name]))


def _reference(fleet: Reference) -> object:
    return fleet.record if isinstance(fleet, Fleet) else fleet


def _as_secret_as_nodes(fleets: Sequence[Reference], result: Output[Any]) -> Output[Any]:
    """Makes a result secret only if the nodes are. A record is secret for its keys, which no result has."""
    shown = [
        fleet.instances if isinstance(fleet, Fleet) else fleet
        for fleet in fleets
        if isinstance(fleet, Fleet | Output)
    ]
    return Output.all(Output.unsecret(result), *shown).apply(lambda values: values[0])
