"""The `storage` commands."""

import asyncio
from dataclasses import asdict
from typing import Annotated

import typer

from fleet_provider.actions.source import FleetSource
from fleet_provider.actions.storage import delete_volume, list_storage
from fleet_provider.cli.commands.recovery import Backends, Regions, spec_of
from fleet_provider.cli.console import confirmation, print_json, progress, say
from fleet_provider.cli.options import AsJson, Yes
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.cli.views import storage as view
from fleet_provider.lifecycle.volumes.delete import kept_in
from fleet_provider.spec import CloudSpec

storage = typer.Typer()


@storage.command("ls")
@with_source_options
def list_(*, source: FleetSource, as_json: AsJson = False) -> None:
    """List volumes and mounts, with size, use, holder and cost."""
    with progress("reading the stack") as reporter:
        report = asyncio.run(list_storage(source, reporter))
    if as_json:
        print_json(asdict(report))
    else:
        view.print_storage(report)


@storage.command()
def delete(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The volume's name, or its id.")],
    no_snapshot: Annotated[
        bool, typer.Option("--no-final-snapshot", help="Take no snapshot first. The data is lost.")
    ] = False,
    backend: Backends = None,
    region: Regions = None,
    force: Annotated[
        bool, typer.Option("--force", help="Go ahead even if it was protected, or a stack cannot be read.")
    ] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete a volume that no stack lists, after a final snapshot. `orphans` lists such volumes."""
    spec = spec_of(nodes="0..", backends=backend, regions=region)
    assert isinstance(spec, CloudSpec)
    with progress("searching the clouds") as reporter:
        confirm = confirmation(reporter, yes=yes)
        done = asyncio.run(
            delete_volume(spec, name, reporter, confirm, final_snapshot=not no_snapshot, force=force)
        )
    if as_json:
        print_json({"deleted": asdict(done)})
    else:
        say(f"Deleted {done.name}. {kept_in(done.final_snapshot) if done.final_snapshot else ''}".rstrip())
