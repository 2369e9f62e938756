"""The entry point. A command module imports what is slow inside its command, so that --help stays quick."""

import typer

from fleet_provider.cli import sandbox, specs

app = typer.Typer(
    help="GPU fleets as code.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
sandbox.register(app)
app.command()(specs.validate)
app.command()(specs.diff)
app.command()(specs.schema)


def main() -> None:
    app()
