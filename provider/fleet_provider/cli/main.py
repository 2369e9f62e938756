"""The entry point. A command module imports what is slow inside its command, so that --help stays quick."""

import sys

import typer

from fleet_provider.cli import (
    clouds,
    endpoints,
    export,
    history,
    init,
    jobs,
    plugin,
    power,
    preview,
    recovery,
    remote,
    sandbox,
    specs,
    status,
)
from fleet_provider.cli.console import fail
from fleet_provider.cli.usage import UsageFailsWithOne
from fleet_provider.errors import FleetError

app = typer.Typer(
    cls=UsageFailsWithOne,
    help="GPU fleets as code.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group in (
    init,
    specs,
    clouds,
    preview,
    status,
    remote,
    endpoints,
    export,
    jobs,
    power,
    history,
    recovery,
    plugin,
    sandbox,
):
    group.register(app)


def main() -> None:
    try:
        app()
    except FleetError as error:
        fail(str(error))
        sys.exit(1)
