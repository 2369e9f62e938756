"""Keeps new jobs off a node, or lets it take them again."""

from dataclasses import dataclass

from fleet_provider.actions.source import FleetSource, require_one_node
from fleet_provider.lifecycle.jobs.cordon import set_cordon
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.probe_result import Cordon
from fleet_provider.planning.nodes.in_use import gpu_work, own_work


@dataclass(frozen=True)
class CordonState:
    """A node after the command. The field names are the keys of `--json`."""

    fleet: str
    num: int
    name: str
    cordon: Cordon | None
    work: tuple[str, ...]
    """What still runs on the node."""


async def cordon_node(source: FleetSource, target: str, reason: str, reporter: Reporter) -> CordonState:
    return await _set(source, target, Cordon(source.person, reason), reporter)


async def uncordon_node(source: FleetSource, target: str, reporter: Reporter) -> CordonState:
    return await _set(source, target, None, reporter)


async def _set(source: FleetSource, target: str, cordon: Cordon | None, reporter: Reporter) -> CordonState:
    fleet, (node,) = await source.nodes(require_one_node(target), reporter)
    reporter.status("reaching the node")
    probe = await set_cordon(fleet.record, node, cordon)
    work = (*own_work(probe), *gpu_work(probe))
    return CordonState(fleet.record.name, node.num, fleet.record.name_of(node), probe.cordon, work)
