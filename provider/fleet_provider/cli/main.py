"""The entry point. A command module imports what is slow inside its command, so that --help stays quick."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
from typer.core import TyperGroup

from fleet_provider.cli.commands import (
    clouds,
    endpoints,
    export,
    history,
    init,
    plugin,
    power,
    preview,
    recovery,
    remote,
    run,
    sandbox,
    specs,
    status,
)
from fleet_provider.cli.console import fail
from fleet_provider.errors import FleetError
from fleet_provider.startup import collect_garbage_rarely

# Typer has no public name for it, and takes it from Click or from its own copy, by version.
_UsageError: Any = typer.BadParameter.__base__


class UsageFailsWithOne(TyperGroup):
    def make_context(self, *arguments: Any, **options: Any) -> Any:
        with _failing_with_one():
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: Any) -> Any:
        with _failing_with_one():
            return super().invoke(ctx)


@contextmanager
def _failing_with_one() -> Iterator[None]:
    try:
        yield
    except _UsageError as error:
        error.exit_code = 1
        raise


app = typer.Typer(
    cls=UsageFailsWithOne,
    help="GPU fleets as code.",
    no_args_is_help=True,
    add_completion=False,
    # Rich would triple the time of --help.
    rich_markup_mode=None,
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
    run,
    power,
    history,
    recovery,
    plugin,
    sandbox,
):
    group.register(app)


def _summarise(group: typer.Typer) -> None:
    """Typer would cut each command's first sentence off at the end of the line."""
    for command in group.registered_commands:
        sentence = " ".join((command.callback.__doc__ or "").split()).partition(". ")[0]
        command.short_help = f"{sentence.removesuffix('.')}."
    for inner in group.registered_groups:
        if inner.typer_instance:
            _summarise(inner.typer_instance)


_summarise(app)


def main() -> None:
    collect_garbage_rarely()
    try:
        app()
    except FleetError as error:
        fail(str(error))
        sys.exit(1)
