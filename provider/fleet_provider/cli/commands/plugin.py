"""The `plugin install` command, which puts the resource plugin where Pulumi looks for it."""

import os
import shlex
import sys
from pathlib import Path

import typer

from fleet_provider.cli.console import print_json
from fleet_provider.cli.options import AsJson
from fleet_provider.engine.pulumi_cli.installation import plugin_launcher
from fleet_provider.errors import FleetError

plugin = typer.Typer()


@plugin.command()
def install(as_json: AsJson = False) -> None:
    """Let Pulumi run the plugin from this Python environment. Downloads nothing."""
    launcher = install_plugin()
    if as_json:
        print_json({"path": str(launcher), "python": sys.executable})
    else:
        typer.echo(f"Installed {launcher}\nIt runs {sys.executable}")


def install_plugin() -> Path:
    launcher = plugin_launcher()
    # Pulumi starts it in the project's folder. -P keeps the files there from shadowing our modules.
    script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m pulumi_fleet.native "$@"\n'
    draft = launcher.with_name(f".draft-{os.getpid()}")
    try:
        launcher.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(script)
        draft.chmod(0o755)
        draft.replace(launcher)
        # A download that failed leaves this file, and Pulumi then ignores the folder.
        Path(f"{launcher.parent}.partial").unlink(missing_ok=True)
    except OSError as error:
        raise FleetError(
            f"Cannot write {launcher}: {error.strerror}. Set PULUMI_HOME to a folder that you can write in."
        ) from None
    return launcher
