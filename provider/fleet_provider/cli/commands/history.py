"""`events` and `cost`."""

from typing import TYPE_CHECKING, Annotated

import typer

from fleet_provider.cli.console import print_json, print_table
from fleet_provider.cli.options import AllStacks, AsJson, FromFile, StackName
from fleet_provider.errors import FleetError

if TYPE_CHECKING:
    from datetime import datetime

Fleet = Annotated[str | None, typer.Argument(metavar="[FLEET]", show_default=False)]
Days = Annotated[int, typer.Option("--days", min=1, max=36500, metavar="N", help="How far back to go.")]
AllProjects = Annotated[
    bool, typer.Option("--all-projects", help="The whole journal, without asking Pulumi or a cloud.")
]
Cached = Annotated[bool, typer.Option("--cached", help="Do not ask the clouds for starts and stops.")]


def register(app: typer.Typer) -> None:
    app.command()(events)
    app.command()(cost)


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
    """Show what happened to each fleet and node, when, and by whom."""
    from fleet_provider.actions.history import gather
    from fleet_provider.actions.source import FleetSource, split_target

    name, num = split_target(target) if target else (None, None)
    entries = gather(
        FleetSource(stack, all_stacks, from_file), name, all_projects=all_projects, cached=cached
    )
    since = _period(days)[0]
    shown = [entry for entry in entries if entry.time >= since and num in (None, entry.node)]
    if as_json:
        fields = ("event", "fleet", "stack", "node", "by", "detail", "late")
        print_json(
            [{"time": one.time.isoformat(), **{key: getattr(one, key) for key in fields}} for one in shown]
        )
        return
    if not shown:
        typer.echo(f"No events in the last {'day' if days == 1 else f'{days:,} days'}.")
        return
    several = len({entry.stack for entry in shown}) > 1
    print_table(
        ("TIME (UTC)", "WHAT", "EVENT", "BY"),
        (
            (
                f"{'<' if one.late else ''}{_minute(one.time)}",
                (f"{one.stack.rpartition('/')[2]}/" if several else "")
                + (one.fleet if one.node is None else f"{one.fleet}:{one.node}"),
                f"{one.event}: {one.detail}" if one.detail else one.event,
                one.by,
            )
            for one in shown
        ),
    )
    if any(entry.late for entry in shown):
        typer.echo("\n< marks when it was noticed. It happened at some time before.")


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
    """Estimate hours and dollars by fleet and tag, deleted fleets included."""
    from fleet_provider.actions.history import gather
    from fleet_provider.actions.source import FleetSource
    from fleet_provider.cli.views import cost as cost_report
    from fleet_provider.planning.journal.spend import spending

    if as_csv and as_json:
        raise FleetError("Give only one of --csv and --json.")
    entries = gather(
        FleetSource(stack, all_stacks, from_file), fleet, all_projects=all_projects, cached=cached
    )
    since, until = _period(days)
    fleets = spending(entries, since, until)
    if as_json:
        print_json(cost_report.as_json(fleets, since, until))
    elif as_csv:
        typer.echo(cost_report.as_csv(fleets), nl=False)
    else:
        cost_report.print_tables(fleets, days)


def _period(days: int) -> "tuple[datetime, datetime]":
    from datetime import UTC, datetime, timedelta

    now = datetime.now(UTC)
    return now - timedelta(days=days), now


def _minute(time: "datetime") -> str:
    from fleet_provider.model.wording import moment

    return moment(time).removesuffix(" UTC")
