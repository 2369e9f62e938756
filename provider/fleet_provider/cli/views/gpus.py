"""Formats the counts of `gpus` as a table and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from fleet_provider.actions.gpus import FleetGpus
from fleet_provider.cli.console import print_table, say
from fleet_provider.planning.nodes.free_gpus import GpuCount


def as_json(rows: Sequence[FleetGpus]) -> dict[str, object]:
    entries = [
        {
            "model": row.tally.model,
            "fleet": row.fleet,
            "stack": row.stack,
            **asdict(row.tally.count),
            "nodes": [{"num": num, **asdict(count)} for num, count in row.tally.by_node.items()],
        }
        for row in rows
    ]
    return {**asdict(_total(rows)), "gpus": entries}


def print_gpus(rows: Sequence[FleetGpus], *, with_stack: bool) -> None:
    lines = []
    for model in dict.fromkeys(row.tally.model for row in rows):
        alike = [row for row in rows if row.tally.model == model]
        lines += [[model, f"{row.stack}/" * with_stack + row.fleet, *_numbers([row])] for row in alike]
        if len(alike) > 1:
            lines.append([model, "(all)", *_numbers(alike)])
    numbers = ["TOTAL", "FREE", "UNKNOWN", "MOST FREE ON A NODE"]
    print_table(["MODEL", "FLEET", *numbers], lines, right=numbers)
    if _total(rows).unknown:
        say("Unknown GPUs could not be checked. `pulumi-fleet status` shows the state of their nodes.")


def _numbers(rows: Sequence[FleetGpus]) -> tuple[int, ...]:
    total, most = _total(rows), max(count.free for row in rows for count in row.tally.by_node.values())
    return total.total, total.free, total.unknown, most


def _total(rows: Sequence[FleetGpus]) -> GpuCount:
    return sum((row.tally.count for row in rows), GpuCount())
