"""Checks the health of each node, and can cordon those that fail. It ends no machine."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fleet_provider.actions.source import FleetSource
from fleet_provider.engine.pulumi_cli.installation import project_file
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.jobs.cordon import set_cordon
from fleet_provider.lifecycle.observe import look_at_all
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import check_login
from fleet_provider.model.findings import Finding
from fleet_provider.model.nodes import Node
from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.probe_result import Cordon, ProbeResult
from fleet_provider.model.record import is_cloud
from fleet_provider.model.signals import Unread
from fleet_provider.planning.nodes.diagnosis import diagnose
from fleet_provider.planning.nodes.health import judged
from fleet_provider.spec import Spec


@dataclass(frozen=True)
class NodeHealth:
    name: str
    node: Node
    findings: tuple[Finding, ...]
    cordon: Cordon | None
    is_newly_cordoned: bool = False
    cordon_error: str | None = None

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict == "failure"]


@dataclass(frozen=True)
class FleetHealth:
    stack: str
    name: str
    nodes: tuple[NodeHealth, ...]

    @property
    def is_healthy(self) -> bool:
        return not any(node.failures for node in self.nodes)


@dataclass(frozen=True)
class HealthReport:
    fleets: tuple[FleetHealth, ...] = ()
    unread: Mapping[str, str] = field(default_factory=dict)
    """The error of each stack or fleet that could not be read."""
    is_outside_project: bool = False

    @property
    def is_healthy(self) -> bool:
        return not self.unread and all(fleet.is_healthy for fleet in self.fleets)


async def check_fleets(
    source: FleetSource, name: str | None, reporter: Reporter, *, cordon: bool
) -> HealthReport:
    check_login(source.user, source.identity_file)
    try:
        fleets, unread = await source.read(name, reporter)
    except FleetError as error:
        if name or source.stack or source.all_stacks or source.from_file:
            raise
        # Nothing was asked for by name, and the user may have come to learn what is wrong with this computer.
        if not project_file():
            return HealthReport(is_outside_project=True)
        reporter.warn(str(error))
        return HealthReport(unread={"the current stack": str(error)})
    reporter.status("looking at the nodes")
    seen = await look_at_all([fleet.record for fleet in fleets], reporter)
    checked = await asyncio.gather(*map(_check_nodes, seen))
    if cordon:
        reporter.status("cordoning the nodes that fail")
        checked = [await _cordon_failing(*pair, source.person) for pair in zip(seen, checked, strict=True)]
    pairs = zip(fleets, checked, strict=True)
    return HealthReport(
        tuple(FleetHealth(fleet.stack, fleet.record.name, nodes) for fleet, nodes in pairs), unread
    )


async def _check_nodes(seen: FleetObservation[Spec]) -> tuple[NodeHealth, ...]:
    findings, record = diagnose(seen, await _maintenance(seen)), judged(seen.record, seen.probes)
    cordons = {num: probe.cordon for num, probe in seen.probes.items()}
    return tuple(
        NodeHealth(record.name_of(node), node, findings[node.num], cordons.get(node.num))
        for node in record.nodes
    )


async def _maintenance(seen: FleetObservation[Spec]) -> Mapping[int, str | Unread]:
    record = seen.record
    if not is_cloud(record):
        return {}
    if seen.unasked:
        return {node.num: Unread(seen.unasked) for node in record.nodes if node.is_running}
    from fleet_provider.lifecycle.cloud.maintenance import scheduled_maintenance

    return await scheduled_maintenance(record)


async def _cordon_failing(
    seen: FleetObservation[Spec], nodes: tuple[NodeHealth, ...], person: str
) -> tuple[NodeHealth, ...]:
    """An earlier cordon stays as it is, since its reason may be what someone waits on."""
    due = {
        health.node.num: health
        for health in nodes
        if health.failures and not health.cordon and health.node.is_running
    }

    async def put(num: int) -> ProbeResult:
        if num not in seen.probes:
            raise FleetError("A cordon is a mark on the node, which does not answer.")
        reason = "; ".join(finding.detail for finding in due[num].failures)
        return await set_cordon(seen.record, due[num].node, Cordon(person, f"doctor: {reason}"))

    done, failed = await each(due, put, at_once=32)
    changed = {
        num: replace(due[num], cordon=probe.cordon, is_newly_cordoned=True) for num, probe in done.items()
    }
    changed |= {num: replace(due[num], cordon_error=str(error)) for num, error in failed.items()}
    return tuple(changed.get(health.node.num, health) for health in nodes)
