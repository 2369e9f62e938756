"""Formats the counts of `gpus` as a table and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from fleet_provider.actions.gpus import ClusterGpus, FleetGpus, Row, known_free
from fleet_provider.cli.console import print_table, say
from fleet_provider.model.wording import some
from fleet_provider.planning.nodes.free_gpus import GpuCount


def as_json(rows: Sequence[Row]) -> dict[str, object]:
    return {**_counts(rows), "gpus": [{"model": row.tally.model, **_entry(row)} for row in rows]}


def print_gpus(rows: Sequence[Row], *, with_stack: bool) -> None:
    lines = []
    for model in dict.fromkeys(row.tally.model for row in rows):
        alike = [row for row in rows if row.tally.model == model]
        lines += [[model, _name(row, with_stack), *_numbers([row])] for row in alike]
        if len(alike) > 1:
            lines.append([model, "(all)", *_numbers(alike)])
    numbers = ["TOTAL", "FREE", "UNKNOWN", "MOST FREE ON A NODE"]
    print_table(["MODEL", "FLEET", *numbers], lines, right=numbers)
    if any(isinstance(row, FleetGpus) and row.tally.count.unknown for row in rows):
        say("Unknown GPUs could not be checked. `pulumi-fleet status` shows the state of their nodes.")
    for row in rows:
        if isinstance(row, ClusterGpus):
            _print_taints(row)


def _entry(row: Row) -> dict[str, object]:
    counts = row.tally.by_node.items()
    if isinstance(row, FleetGpus):
        nodes = [{"num": num, **asdict(count)} for num, count in counts]
        return {"fleet": row.fleet, "stack": row.stack, **_counts([row]), "nodes": nodes}
    taints = {node.name: node.taints for node in row.context.nodes}
    nodes = [
        {
            "name": name,
            **asdict(count),
            "free": None if count.unknown else count.free,
            "taints": taints[str(name)],
        }
        for name, count in counts
    ]
    return {"fleet": None, "stack": None, "context": row.context.name, **_counts([row]), "nodes": nodes}


def _name(row: Row, with_stack: bool) -> str:
    if isinstance(row, ClusterGpus):
        return f"k8s:{row.context.name}"
    return f"{row.stack}/" * with_stack + row.fleet


def _print_taints(row: ClusterGpus) -> None:
    free = {name: count.free for name, count in row.tally.by_node.items()}
    if nodes := [node for node in row.context.nodes if node.taints and free.get(node.name)]:
        taints = some(sorted({taint for node in nodes for taint in node.taints}))
        number, model = sum(free[node.name] for node in nodes), row.tally.model
        say(f"In {row.context.name}, {number} of the free {model} are only for pods that tolerate {taints}.")


def _numbers(rows: Sequence[Row]) -> tuple[int | str, ...]:
    total, most = _total(rows), max(count.free for row in rows for count in row.tally.by_node.values())
    if known_free(rows) is None:
        return total.total, "unknown", total.unknown, "unknown"
    return total.total, total.free, total.unknown, most


def _counts(rows: Sequence[Row]) -> dict[str, object]:
    return asdict(_total(rows)) | {"free": known_free(rows)}


def _total(rows: Sequence[Row]) -> GpuCount:
    return sum((row.tally.count for row in rows), GpuCount())
