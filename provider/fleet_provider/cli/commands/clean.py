"""The `clean` command."""

import asyncio
from typing import Annotated

import typer

from fleet_provider.actions.clean import clear_folders
from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.console import confirmation, fail, print_json, progress, say
from fleet_provider.cli.options import AsJson, Yes
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.model.wording import bulleted, counted


@with_source_options
def clean(
    fleet: Annotated[str | None, typer.Argument(help="Only this fleet.")] = None,
    older_than: Annotated[
        str, typer.Option(metavar="TIME", help="Only folders unused for this long.")
    ] = "7d",
    named: Annotated[bool, typer.Option("--named", help="Those of named jobs too.")] = False,
    all_users: Annotated[
        bool,
        typer.Option("--all-users", help="Also those of other people's unnamed jobs in this login's home."),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and remove nothing.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
    *,
    source: FleetSource,
) -> None:
    with progress("looking for old job folders") as reporter:
        confirm = confirmation(reporter, yes=yes)
        done = asyncio.run(
            clear_folders(
                source,
                fleet,
                reporter,
                confirm,
                older_than=older_than,
                named=named,
                all_users=all_users,
                dry_run=dry_run,
            )
        )
    count = counted(len(done.folders), "job folder")
    if as_json:
        folders = [
            {"path": old.path, "nodes": list(old.by_node), "name": old.newest.name, "job": old.newest.job}
            for old in done.folders
        ]
        print_json({"folders": folders, "dry_run": dry_run, "errors": done.errors})
    elif not done.folders:
        say(f"No folder of {'a' if named else 'an unnamed'} job has been out of use for {older_than}.")
    elif dry_run:
        say(bulleted(f"Would remove {count}:", map(str, done.folders), most=len(done.folders)))
    else:
        say(f"Removed {count}.")
    for error in done.errors:
        fail(error)
    if done.errors:
        raise typer.Exit(1)
