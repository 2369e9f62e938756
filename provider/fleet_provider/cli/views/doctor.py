"""Formats the report of `doctor`. In the text, nodes with the same finding share a line."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

from fleet_provider.actions.doctor import FleetHealth, HealthReport, NodeHealth
from fleet_provider.actions.source import NO_FLEETS
from fleet_provider.cli.console import say
from fleet_provider.model.findings import Finding, Verdict
from fleet_provider.model.wording import counted, some

_WORST_FIRST: tuple[Verdict, ...] = ("failure", "warning", "not checked")
_MOST_LINES = 8


def as_json(computer: Sequence[Finding], report: HealthReport) -> dict[str, Any]:
    return {
        "computer": [asdict(finding) for finding in computer],
        "unread": report.unread,
        "fleets": [
            {
                "name": fleet.name,
                "stack": fleet.stack,
                "healthy": fleet.is_healthy,
                "nodes": [_node(health) for health in fleet.nodes],
            }
            for fleet in report.fleets
        ],
    }


def _node(health: NodeHealth) -> dict[str, Any]:
    return {
        "num": health.node.num,
        "name": health.name,
        "hostname": health.node.hostname,
        "status": health.node.status,
        "findings": [asdict(finding) for finding in health.findings],
        "cordon": health.cordon and asdict(health.cordon),
        "newly_cordoned": health.is_newly_cordoned,
        "cordon_error": health.cordon_error,
    }


def print_computer(findings: Sequence[Finding]) -> None:
    say("This computer")
    for finding in findings:
        say(_line(finding.verdict, f"{finding.check}: {finding.detail}"))
        if finding.remedy:
            say(_line("", finding.remedy))


def print_fleets(report: HealthReport) -> None:
    for fleet in report.fleets:
        say(f"\n{fleet.name} ({fleet.stack}): {_summary(fleet)}")
        for line in (*_problems(fleet.nodes), *_passed(fleet.nodes), *_cordons(fleet.nodes)):
            say(line)
    if report.unread:
        say(f"\nNOT HEALTHY: could not read {', '.join(report.unread)}")
    elif report.is_outside_project:
        say("\nThere is no Pulumi project here, so no node was checked. Give --stack or --from for that.")
    elif not report.fleets:
        say(f"\n{NO_FLEETS}")


def _line(verdict: str, text: str) -> str:
    return f"  {verdict.upper() if verdict == 'failure' else verdict:13}{' '.join(text.split())}"


def _summary(fleet: FleetHealth) -> str:
    if not fleet.nodes:
        return "it has no nodes"
    total = counted(len(fleet.nodes), "node")
    if failing := sum(bool(health.failures) for health in fleet.nodes):
        return f"{failing:,} of {total} FAILED"
    return f"no failure found on {total}"


def _problems(nodes: Sequence[NodeHealth]) -> Iterator[str]:
    """Yields the findings of each check, and after them the remedy that they share."""
    groups: dict[tuple[Verdict, str, str], dict[str, list[NodeHealth]]] = defaultdict(dict)
    for health in nodes:
        for found in health.findings:
            if found.verdict != "ok":
                groups[found.verdict, found.check, found.remedy].setdefault(found.detail, []).append(health)
    for key in sorted(groups, key=lambda key: _WORST_FIRST.index(key[0])):
        (verdict, check, remedy), details = key, list(groups[key].items())
        for detail, having in details[:_MOST_LINES]:
            yield _line(verdict, f"{check}, {_named(having)}: {detail}")
        if rest := [health for _, having in details[_MOST_LINES:] for health in having]:
            yield _line(verdict, f"{check}, {_named(rest)}: --json has the details")
        yield _line("", remedy)


def _passed(nodes: Sequence[NodeHealth]) -> Iterator[str]:
    counts: dict[str, int] = defaultdict(int)
    for health in nodes:
        for finding in health.findings:
            if finding.verdict == "ok":
                counts[finding.check] += 1
    by_count = sorted(counts, key=lambda check: -counts[check])
    for count, checks in groupby(by_count, counts.__getitem__):
        where = "Every node" if count == len(nodes) else counted(count, "node")
        yield _line("ok", f"{where}: {', '.join(checks)}")


def _cordons(nodes: Sequence[NodeHealth]) -> Iterator[str]:
    if new := [health for health in nodes if health.is_newly_cordoned]:
        yield f"Cordoned {_named(new)}. Running jobs go on, and `pulumi-fleet uncordon` lifts a cordon."
    if old := [health for health in nodes if health.cordon and not health.is_newly_cordoned]:
        yield f"Cordoned earlier: {_named(old)}. `pulumi-fleet status` says why."
    errors = defaultdict(list)
    for health in nodes:
        if health.cordon_error:
            errors[health.cordon_error].append(health)
    for error, having in errors.items():
        yield f"Could not cordon {_named(having)}. {error}"


def _named(nodes: Sequence[NodeHealth]) -> str:
    """Returns words such as "node 2 (gpu3)" or "nodes 0-5, 9"."""
    nums = sorted({health.node.num for health in nodes})
    if len(nums) == 1:
        node = nodes[0].node
        return f"node {node.num} ({node.host or node.instance_id})"
    runs = ([num for _, num in run] for _, run in groupby(enumerate(nums), lambda pair: pair[1] - pair[0]))
    return "nodes " + some((f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs), most=32)
