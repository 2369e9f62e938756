"""How long the command takes to start."""

import sys
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.table import Line, ratio
from benchmarks.timing import alternate, medians, require, timed


def help_page(bench: Bench) -> Iterator[Line]:
    require("status" in timed(["pulumi-fleet", "--help"]).output, "--help lists no commands")
    sides = {
        "ours": lambda: timed(["pulumi-fleet", "--help"]),
        "typer": lambda: timed([sys.executable, "-c", "import typer"]),
    }
    times = medians(alternate(bench.rounds * 5, sides))
    yield ratio("`pulumi-fleet --help`", "`import typer`", times["ours"], times["typer"], 1.5)
