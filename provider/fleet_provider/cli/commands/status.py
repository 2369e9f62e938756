"""The `status` command."""

import asyncio
import json
import time
from contextlib import suppress
from typing import Annotated

import typer

from fleet_provider.actions.source import FleetSource
from fleet_provider.actions.status import report_status
from fleet_provider.cli.console import progress, warn
from fleet_provider.cli.options import AnyFleet, AsJson
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.cli.views import status as view
from fleet_provider.errors import FleetError

NOT_READY = 3


@with_source_options
def status(
    fleet: AnyFleet = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep updating, until Ctrl-C.")] = False,
    interval: Annotated[
        int | None,
        typer.Option(min=1, max=86400, help="Seconds between the updates of --watch; 10 by default."),
    ] = None,
    cached: Annotated[
        bool, typer.Option("--cached", help="Show the saved state; ask no node or cloud.")
    ] = False,
    check_network: Annotated[
        bool, typer.Option("--check-network", help="Also try the paths between a cluster's nodes.")
    ] = False,
    *,
    source: FleetSource,
    as_json: AsJson = False,
) -> None:
    if interval and not watch:
        raise FleetError("--interval needs --watch.")

    is_ready = False

    def show_once() -> None:
        nonlocal is_ready
        with progress("reading the stack") as reporter:
            report = asyncio.run(
                report_status(source, fleet, reporter, cached=cached, with_network=check_network)
            )
        # Before the print, so that a Ctrl-C just after it exits with what was shown.
        is_ready = report.ready
        if as_json:
            typer.echo(json.dumps(view.as_json(report), indent=None if watch else 2))
        else:
            view.print_report(report, watch=watch)

    show_once()
    with suppress(KeyboardInterrupt):
        while watch:
            time.sleep(interval or 10)
            try:
                show_once()
            except FleetError as error:
                is_ready = False
                warn(str(error))
    raise typer.Exit(0 if is_ready else NOT_READY)
