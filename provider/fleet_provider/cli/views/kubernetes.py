"""Formats the reports of `contexts` and `status --context`."""

import sys
from collections.abc import Sequence
from dataclasses import asdict

import typer

from fleet_provider.actions.kubernetes import ContextsReport
from fleet_provider.cli.console import print_table, say
from fleet_provider.model.kubernetes import Context, ContextNode, ContextStatus


def print_contexts(contexts: Sequence[Context]) -> None:
    rows = [[one.name, "*" * one.current, one.server, _verdict(one)] for one in contexts]
    print_table(["CONTEXT", "CURRENT", "SERVER", "ANSWERS"], rows)
    for context in contexts:
        if context.error:
            say(f"{context.name}: {context.error}")


def as_json(report: ContextsReport) -> dict[str, object]:
    return {
        "time": report.time.isoformat(timespec="seconds"),
        "cached": False,
        "ready": report.ready,
        "unread": report.unread,
        "fleets": [],
        "contexts": [*map(asdict, report.contexts)],
    }


def print_report(report: ContextsReport, *, watch: bool) -> None:
    if watch:
        typer.echo("\x1b[H\x1b[2J" if sys.stdout.isatty() else "\n", nl=False)
        say(f"At {report.time:%H:%M:%S} UTC. Ctrl-C ends this.\n")
    for place, context in enumerate(report.contexts):
        if place:
            typer.echo()
        _print_context(context)
    for name, error in report.unread.items():
        say(f"{name} (Kubernetes): NOT READY: {error}")


def _verdict(context: Context) -> str:
    if not context.answers:
        return "no"
    return "refuses" if context.error else "yes"


def _print_context(context: ContextStatus) -> None:
    verdict = "ready" if context.ready else f"NOT READY: {', '.join(context.problems)}"
    say(f"{context.name} (Kubernetes): {verdict}")
    if context.nodes:
        print_table(["NODE", "STATUS", "GPUS", "FREE", "HELD BY"], map(_row, context.nodes))
    for node in context.nodes:
        if node.reason:
            say(f"{node.name} is {node.status}: {node.reason}")
        if node.taints:
            say(f"{node.name} takes only pods that tolerate {', '.join(node.taints)}")


def _row(node: ContextNode) -> list[str | None]:
    holders = [
        f"{pod.namespace}/{pod.name} ({sum(pod.gpus.values())}{f', {pod.phase}' * (pod.phase != 'Running')})"
        for pod in node.pods or ()
    ]
    return [
        node.name,
        node.status,
        "\n".join(f"{gpus.total} {gpus.model}" for gpus in node.gpus) or None,
        "\n".join("unknown" if gpus.free is None else str(gpus.free) for gpus in node.gpus) or None,
        "unknown" if node.pods is None else "\n".join(holders) or None,
    ]
