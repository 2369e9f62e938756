"""The `events` and `cost` commands."""

import asyncio
from typing import Annotated

import typer

from fleet_provider.actions.history import estimate_cost, list_events
from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.console import print_json, progress
from fleet_provider.cli.options import AllStacks, AsJson, FromFile, StackName
from fleet_provider.cli.views import cost as cost_view
from fleet_provider.cli.views import events as events_view
from fleet_provider.errors import FleetError

Fleet = Annotated[str | None, typer.Argument(metavar="[FLEET]", show_default=False)]
Days = Annotated[int, typer.Option("--days", min=1, max=36500, metavar="N", help="How far back to go.")]
AllProjects = Annotated[
    bool, typer.Option("--all-projects", help="The whole journal, without asking Pulumi or a cloud.")
]
Cached = Annotated[bool, typer.Option("--cached", help="Do not ask the clouds for starts and stops.")]


def events(
    target: Annotated[str | None, typer.Argument(metavar="[FLEET[:NUM]]", show_default=False)] = None,
    days: Days = 30,
    cached: Cached = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    all_projects: AllProjects = False,
    from_file: FromFile = None,
    as_json: AsJson = False,
) -> None:
    source = FleetSource(stack, all_stacks, from_file)
    with progress("reading the journal") as reporter:
        entries = asyncio.run(
            list_events(source, target, reporter, days=days, all_projects=all_projects, cached=cached)
        )
    if as_json:
        print_json(events_view.as_json(entries))
    else:
        events_view.print_events(entries, days)


def cost(
    fleet: Fleet = None,
    days: Days = 30,
    cached: Cached = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")] = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    all_projects: AllProjects = False,
    from_file: FromFile = None,
    as_json: AsJson = False,
) -> None:
    if as_csv and as_json:
        raise FleetError("Give only one of --csv and --json.")
    source = FleetSource(stack, all_stacks, from_file)
    with progress("reading the journal") as reporter:
        estimate = asyncio.run(
            estimate_cost(source, fleet, reporter, days=days, all_projects=all_projects, cached=cached)
        )
    rows = (*estimate.fleets, *estimate.volumes)
    if as_json:
        print_json(cost_view.as_json(rows, estimate.since, estimate.until))
    elif as_csv:
        typer.echo(cost_view.as_csv(rows), nl=False)
    else:
        cost_view.print_tables(rows, days)
