"""The `stop`, `start`, `reboot` and `remove` commands."""

import asyncio
from dataclasses import asdict
from typing import Annotated

import typer

from fleet_provider.actions.power import (
    NodePower,
    PowerChange,
    reboot_node,
    remove_node,
    start_nodes,
    stop_nodes,
)
from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.console import confirmation, print_json, print_table, progress, remark
from fleet_provider.cli.options import AsJson, OneNode, Target, Yes
from fleet_provider.cli.source_options import with_source_options

Force = Annotated[
    bool, typer.Option("--force", help="Go ahead even if a node is in use or cannot be checked.")
]


@with_source_options
def stop(
    target: Target,
    discard_local_ssd: Annotated[
        bool, typer.Option("--discard-local-ssd", help="Let the stop erase the local SSDs.")
    ] = False,
    force: Force = False,
    yes: Yes = False,
    *,
    source: FleetSource,
    as_json: AsJson = False,
) -> None:
    with progress("reading the stack") as reporter:
        confirm = confirmation(reporter, yes=yes)
        change = asyncio.run(
            stop_nodes(
                source,
                target,
                reporter,
                reporter.announce,
                confirm,
                discard_local_ssd=discard_local_ssd,
                force=force,
            )
        )
    _show(change, as_json)


@with_source_options
def start(
    target: Target,
    *,
    source: FleetSource,
    as_json: AsJson = False,
) -> None:
    with progress("reading the stack") as reporter:
        change = asyncio.run(start_nodes(source, target, reporter))
    _show(change, as_json)


@with_source_options
def reboot(
    target: OneNode,
    force: Force = False,
    *,
    source: FleetSource,
    as_json: AsJson = False,
) -> None:
    with progress("reading the stack") as reporter:
        change = asyncio.run(reboot_node(source, target, reporter, force=force))
    _show(change, as_json)


@with_source_options
def remove(
    target: OneNode,
    force: Force = False,
    yes: Yes = False,
    *,
    source: FleetSource,
    as_json: AsJson = False,
) -> None:
    with progress("reading the stack") as reporter:
        confirm = confirmation(reporter, yes=yes)
        change = asyncio.run(remove_node(source, target, reporter, reporter.announce, confirm, force=force))
    _show(change, as_json)


def _show(change: PowerChange, as_json: bool) -> None:
    if as_json:
        print_json({"fleet": change.fleet, "nodes": [asdict(node) for node in change.nodes]})
    elif change.nodes:
        print_table(("NODE", "INSTANCE", "STATE", "ADDRESS"), map(_row, change.nodes))
    else:
        typer.echo(f"{change.fleet} has no nodes.")
    if change.has_new_addresses:
        remark("Public addresses change at a start. `pulumi refresh` updates the stack's outputs.")
    if change.is_short_of_nodes:
        remark("The fleet is now short of nodes. `pulumi up --refresh` launches another.")


def _row(node: NodePower) -> tuple[object, ...]:
    return node.name, node.instance_id, node.state if node.changed else f"already {node.state}", node.hostname
