"""The `cordon` and `uncordon` commands."""

import asyncio
from dataclasses import asdict
from typing import Annotated

import typer

from fleet_provider.actions.cordon import CordonState, cordon_node, uncordon_node
from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.console import print_json, progress, say
from fleet_provider.cli.options import AsJson, OneNode
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.model.wording import some


@with_source_options
def cordon(
    target: OneNode,
    reason: Annotated[str, typer.Option(help="Why, for other users to read.")] = "",
    *,
    source: FleetSource,
    as_json: AsJson = False,
) -> None:
    with progress("finding the node") as reporter:
        state = asyncio.run(cordon_node(source, target, reason, reporter))
    _show(state, as_json)


@with_source_options
def uncordon(
    target: OneNode,
    *,
    source: FleetSource,
    as_json: AsJson = False,
) -> None:
    with progress("finding the node") as reporter:
        state = asyncio.run(uncordon_node(source, target, reporter))
    _show(state, as_json)


def _show(state: CordonState, as_json: bool) -> None:
    if as_json:
        print_json(asdict(state))
        return
    said = (
        "cordoned, and takes no job when it is back"
        if state.pending
        else "cordoned"
        if state.cordon
        else "in service"
    )
    say(f"{state.name} is {said}.")
    if state.cordon and state.work:
        say(f"Still running there: {some(state.work)}.")
