"""Stops, starts, reboots and removes the nodes of a cloud fleet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleet_provider.actions.callbacks import Announce, Confirm, require_consent
from fleet_provider.actions.source import FleetSource, not_one_node
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.power.control import PowerControl
from fleet_provider.lifecycle.cloud.power.reboot import reboot
from fleet_provider.lifecycle.cloud.power.start import start
from fleet_provider.lifecycle.cloud.power.stop import remove, stop, terms_of_stop
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import is_cloud
from fleet_provider.planning.launch.sizing import goal
from fleet_provider.planning.power.stop_terms import Terms, removal_terms


@dataclass(frozen=True)
class NodePower:
    """One node after the command. The field names are the keys of `--json`."""

    name: str
    num: int
    instance_id: str | None
    state: str
    changed: bool
    hostname: str | None


@dataclass(frozen=True)
class PowerChange:
    fleet: str
    nodes: tuple[NodePower, ...]
    has_new_addresses: bool = False
    is_short_of_nodes: bool = False


async def stop_nodes(
    source: FleetSource,
    target: str,
    reporter: Reporter,
    announce: Announce,
    confirm: Confirm | None,
    *,
    discard_local_ssd: bool,
    force: bool,
) -> PowerChange:
    power, chosen = await _open(source, target, reporter)
    nodes = [node for node in chosen if node.status != "stopped"]
    terms = await terms_of_stop(power, nodes, discard_local_ssd=discard_local_ssd)
    _agree(terms, f"Stop {target}?", reporter, announce, confirm)
    await stop(power, nodes, discard_local_ssd=discard_local_ssd, force=force)
    return _result(power, chosen, nodes)


async def start_nodes(source: FleetSource, target: str, reporter: Reporter) -> PowerChange:
    power, chosen = await _open(source, target, reporter)
    if nodes := [node for node in chosen if node.status == "stopped"]:
        await start(power, nodes)
    moved = any(old.hostname != new.hostname for old, new in zip(nodes, power.current(nodes), strict=False))
    return replace(_result(power, chosen, nodes), has_new_addresses=moved)


async def reboot_node(source: FleetSource, target: str, reporter: Reporter, *, force: bool) -> PowerChange:
    power, (node,) = await _open(source, target, reporter, one_node=True)
    is_back = await reboot(power, node, force=force)
    return _result(power, [node], [node], "rebooted" if is_back else "rebooting")


async def remove_node(
    source: FleetSource,
    target: str,
    reporter: Reporter,
    announce: Announce,
    confirm: Confirm | None,
    *,
    force: bool,
) -> PowerChange:
    power, (node,) = await _open(source, target, reporter, one_node=True)
    _agree(removal_terms(power.record, node), f"Remove {target}?", reporter, announce, confirm)
    await remove(power, node, force=force)
    left = len(power.tracker.resources.alive)
    is_short = goal(power.record, power.record.spec, left).aim > left
    return replace(_result(power, [node], [node], "removed"), is_short_of_nodes=is_short)


async def _open(
    source: FleetSource, target: str, reporter: Reporter, *, one_node: bool = False
) -> tuple[PowerControl, list[Node]]:
    fleet, num = await source.find(target, reporter)
    record = fleet.record
    if one_node and num is None:
        raise not_one_node(target)
    if not is_cloud(record):
        raise FleetError(
            f"{record.name} is an SSH fleet, and pulumi-fleet cannot switch its hosts off or on. To take one "
            "out of service, use `pulumi-fleet cordon` or remove it from `ssh_config.hosts`."
        )
    power = await PowerControl.open(record, reporter)
    return power, power.choose(num)


def _agree(
    terms: Terms, question: str, reporter: Reporter, announce: Announce, confirm: Confirm | None
) -> None:
    """Tells the user the consequences, and asks only if something would be lost."""
    for note in terms.notes:
        announce(note)
    for loss in terms.losses:
        reporter.warn(loss)
    if terms.losses:
        require_consent(confirm, question)


def _result(
    power: PowerControl, chosen: Sequence[Node], changed: Sequence[Node], state: str = ""
) -> PowerChange:
    addresses = {node.num: node.hostname for node in power.current(chosen) if node.is_running}
    changed_nums = {node.num for node in changed}
    nodes = (
        NodePower(
            power.record.name_of(node),
            node.num,
            node.instance_id,
            state or power.machine(node).state,
            node.num in changed_nums,
            addresses.get(node.num),
        )
        for node in chosen
    )
    return PowerChange(power.record.name, tuple(nodes))
