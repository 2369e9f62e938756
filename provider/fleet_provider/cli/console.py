"""How commands print. Results go to stdout, and all else to stderr. Text is never read as markup."""

import json
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING, Literal

import typer

from fleet_provider.errors import FleetError

if TYPE_CHECKING:
    from rich.status import Status

    from fleet_provider.lifecycle.reporter import Reporter

_NARROWEST_PROSE = 16


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, default=str))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()
) -> None:
    """Cells fold, so that a narrow terminal loses nothing. Sentences fold before names do."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console, table = Console(), Table(box=None, pad_edge=False)
    cells = [[harmless("-" if cell is None else str(cell)) for cell in row] for row in rows]
    whole = _kept_whole(list(zip_longest(headings, *cells, fillvalue="")), console.width)
    for at, heading in enumerate(headings):
        side: Literal["right", "left"] = "right" if heading in right else "left"
        table.add_column(heading, overflow="fold", justify=side, no_wrap=at in whole)
    for row in cells:
        table.add_row(*map(Text, row))
    with console.capture() as captured:
        console.print(table)
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _kept_whole(columns: Sequence[Sequence[str]], width: int) -> set[int]:
    """All but the columns of sentences, if that leaves those some room."""
    from rich.cells import cell_len

    widths = {
        at: max(map(cell_len, column))
        for at, column in enumerate(columns)
        if not any(" " in cell and len(cell) > _NARROWEST_PROSE for cell in column)
    }
    needed = sum(widths.values()) + _NARROWEST_PROSE * (len(columns) - len(widths)) + 2 * (len(columns) - 1)
    return set(widths) if needed <= width else set()


def say(text: str) -> None:
    """Prose among the results, broken between words to fit a terminal."""
    typer.echo(fitted(text))


def fitted(text: str, *, err: bool = False) -> str:
    """No word is split, so that a path or an id can be copied."""
    if not (sys.stderr if err else sys.stdout).isatty():
        return harmless(text)
    wrapper = textwrap.TextWrapper(shutil.get_terminal_size().columns)
    wrapper.break_on_hyphens = wrapper.break_long_words = False
    lines = []
    for line in harmless(text).split("\n"):
        wrapper.subsequent_indent = " " * (len(line) - len(line.lstrip()) + 2)
        lines.append(wrapper.fill(line))
    return "\n".join(lines)


def remark(text: str) -> None:
    typer.echo(fitted(text, err=True), err=True)


def warn(text: str) -> None:
    remark(f"warning: {text}")


def fail(text: str) -> None:
    remark(f"error: {text}")


def confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    try:
        agreed = typer.confirm(question, err=True)
    except typer.Abort:
        agreed = False
    if not agreed:
        raise FleetError("Nothing was changed. Answer `y`, or pass --yes.")


@contextmanager
def progress(text: str) -> Iterator["Reporter"]:
    """A spinner in a terminal. Elsewhere only the warnings show."""
    if not sys.stderr.isatty():
        yield _Progress(None)
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(text)) as status:
        yield _Progress(status)


class _Progress:
    def __init__(self, spinner: "Status | None") -> None:
        self._spinner = spinner

    def status(self, text: str) -> None:
        if self._spinner:
            from rich.text import Text

            self._spinner.update(Text(harmless(text)))

    def warn(self, text: str) -> None:
        warn(text)


def harmless(text: str) -> str:
    """Hosts and tags supply some of what we print, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)
