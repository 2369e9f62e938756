"""A usage error exits with 1. Typer's own 2 would read as "changes" to a script that runs `preview`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
from typer.core import TyperGroup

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
