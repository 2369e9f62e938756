"""Prints for the commands. Results go to stdout, and all else to stderr. Text is never read as markup.

Rich is imported only where it is used, because it is slow to load.
"""

import json
import shutil
import signal
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING, Literal

import typer

if TYPE_CHECKING:
    from rich.status import Status

_NARROWEST_PROSE = 16


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, default=str))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()
) -> None:
    """Prints a table. Cells wrap so that a narrow terminal loses nothing, sentences before names."""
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
    """Returns the columns that must not wrap: those without sentences, if the others then have room."""
    from rich.cells import cell_len

    widths = {
        at: max(map(cell_len, column))
        for at, column in enumerate(columns)
        if not any(" " in cell and len(cell) > _NARROWEST_PROSE for cell in column)
    }
    needed = sum(widths.values()) + _NARROWEST_PROSE * (len(columns) - len(widths)) + 2 * (len(columns) - 1)
    return set(widths) if needed <= width else set()


def say(text: str) -> None:
    """Prints prose to stdout, wrapped to fit a terminal."""
    typer.echo(fitted(text))


def fitted(text: str, *, err: bool = False) -> str:
    """Wraps the text to the terminal's width. It splits no word, so that a path or an id can be copied."""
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


class Progress:
    """The commands' `Reporter`. It shows a spinner in a terminal, and elsewhere only the warnings."""

    def __init__(self, spinner: "Status | None") -> None:
        self._spinner = spinner

    def status(self, text: str) -> None:
        if self._spinner:
            from rich.text import Text

            self._spinner.update(Text(harmless(text)))

    def warn(self, text: str) -> None:
        with self.paused():
            warn(text)

    def announce(self, text: str) -> None:
        with self.paused():
            remark(text)

    def stop(self) -> None:
        """Removes the spinner for good. Call it before streaming output, which a spinner would garble."""
        if self._spinner:
            self._spinner.stop()
            self._spinner = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hides the spinner, so that a message or a prompt gets a line of its own."""
        if self._spinner:
            self._spinner.stop()
        yield
        if self._spinner:
            self._spinner.start()


@contextmanager
def progress(text: str) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield Progress(None)
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(text)) as status:
        yield Progress(status)


def confirmation(reporter: Progress, *, yes: bool) -> Callable[[str], bool] | None:
    """Returns the callback that asks the user a question, or None under --yes."""

    def ask(question: str) -> bool:
        # The handler of `asyncio.run` only cancels a task, so Ctrl-C would not end the prompt.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with reporter.paused():
                return typer.confirm(question, err=True)
        except typer.Abort:
            return False
        finally:
            signal.signal(signal.SIGINT, handler)

    return None if yes else ask


def harmless(text: str) -> str:
    """Blanks control characters, so that text from a host or a tag cannot control the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)
