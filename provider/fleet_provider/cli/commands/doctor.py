"""The `doctor` command."""

import asyncio
from typing import Annotated

import typer

from fleet_provider.actions.computer import check_computer
from fleet_provider.actions.doctor import check_fleets
from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.commands.status import NOT_READY
from fleet_provider.cli.console import print_json, progress
from fleet_provider.cli.options import AnyFleet, AsJson
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.cli.views import doctor as view


@with_source_options
def doctor(
    fleet: AnyFleet = None,
    cordon: Annotated[bool, typer.Option("--cordon", help="Cordon each node that fails a check.")] = False,
    *,
    source: FleetSource,
    as_json: AsJson = False,
) -> None:
    with progress("checking this computer"):
        computer = check_computer(source.stack)
    if not as_json:
        # Before the stack is read, since this may explain why it cannot be.
        view.print_computer(computer)
    with progress("reading the stack") as reporter:
        report = asyncio.run(check_fleets(source, fleet, reporter, cordon=cordon))
    is_healthy = report.is_healthy and not any(finding.verdict == "failure" for finding in computer)
    if as_json:
        print_json({"healthy": is_healthy, **view.as_json(computer, report)})
    else:
        view.print_fleets(report)
    raise typer.Exit(0 if is_healthy else NOT_READY)
