"""The `gpus` command."""

import asyncio
from typing import Annotated

import typer

from fleet_provider.actions.gpus import report_gpus
from fleet_provider.actions.source import NO_FLEETS, FleetSource
from fleet_provider.cli.console import print_json, progress, say, warn
from fleet_provider.cli.options import AnyFleet, AsJson, Contexts
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.cli.views import gpus as view


@with_source_options
def gpus(
    fleet: AnyFleet = None,
    model: Annotated[
        list[str] | None, typer.Option("--model", help="Only this model, such as H100. May be repeated.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(min=1, help="Only nodes where this many GPUs are free, or may be.")
    ] = None,
    context: Contexts = None,
    *,
    source: FleetSource,
    as_json: AsJson = False,
) -> None:
    with progress("reading the stack") as reporter:
        report = asyncio.run(
            report_gpus(
                source, fleet, reporter, models=model or (), least_free=count or 0, contexts=context or ()
            )
        )
    for name, error in report.unread.items():
        warn(f"{name} is left out. {error}")
    if as_json:
        print_json(view.as_json(report.rows) | ({"unread": report.unread} if context else {}))
    elif report.rows:
        view.print_gpus(report.rows, with_stack=source.all_stacks)
    elif report.has_sources:
        say(f"No GPUs match.{report.hint}" if model or count else "No node has a GPU.")
    elif not context:
        say(NO_FLEETS)
    if report.unread:
        raise typer.Exit(1)
