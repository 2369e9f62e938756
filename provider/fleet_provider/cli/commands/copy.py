"""The `cp` command."""

import asyncio
from dataclasses import asdict
from typing import Annotated

import typer

from fleet_provider.actions.copy import copy_files
from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.console import fail, print_json, progress, say
from fleet_provider.cli.options import AsJson
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.lifecycle.transfer.tally import amount

_PATHS_HELP = "One side is on this computer. The other is FLEET:NUM:PATH, NODE:PATH, FLEET:PATH or JOB:PATH."


@with_source_options
def cp(
    paths: Annotated[list[str], typer.Argument(metavar="SOURCE... TARGET", help=_PATHS_HELP)],
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", help="Not needed: folders are always copied whole.")
    ] = True,
    *,
    source: FleetSource,
    as_json: AsJson = False,
) -> None:
    with progress("finding the nodes") as reporter:
        results = asyncio.run(copy_files(source, paths[:-1], paths[-1], reporter))
    if as_json:
        print_json([asdict(result) for result in results])
    else:
        for result in results:
            for error in result.errors:
                fail(f"{result.name}: {error}")
            if not result.errors:
                say(f"{result.name}: copied {amount(result.files, result.bytes)}.")
    raise typer.Exit(1 if any(result.errors for result in results) else 0)
