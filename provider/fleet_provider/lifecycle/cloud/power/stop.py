"""Stops nodes for `stop`, and ends one for `remove`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud import teardown
from fleet_provider.lifecycle.cloud.gate import Reason, retire
from fleet_provider.lifecycle.cloud.power.control import PowerControl
from fleet_provider.lifecycle.cloud.read import with_machines
from fleet_provider.lifecycle.cloud.volumes import await_release
from fleet_provider.lifecycle.concurrency import in_thread
from fleet_provider.lifecycle.store.journal import record_power
from fleet_provider.model.nodes import Node
from fleet_provider.model.resources import Machine
from fleet_provider.model.wording import counted
from fleet_provider.planning.launch.mounts import volumes_of
from fleet_provider.planning.nodes.health import Health, with_health
from fleet_provider.planning.power.stop_terms import Terms, stop_terms


async def terms_of_stop(power: PowerControl, nodes: Sequence[Node], *, discard_local_ssd: bool) -> Terms:
    with_ssd: list[str] = []
    for backend in {power.machine(node).backend for node in nodes}:
        machines = [power.machine(node) for node in nodes if node.backend == backend]
        with_ssd += [
            machine.id for machine in await in_thread(power.tracker.clouds[backend].with_local_ssd, machines)
        ]
    return stop_terms(power.record, nodes, with_ssd, discard_local_ssd=discard_local_ssd)


async def stop(power: PowerControl, nodes: Sequence[Node], *, discard_local_ssd: bool, force: bool) -> None:
    if not nodes:
        return
    running = [node for node in power.record.present if node.is_running]
    reason = await power.require_unused(nodes, "stop", force=force, among=running)
    async with power.changing("stop", nodes):
        _, left = await switch_off(power, nodes, reason, discard_local_ssd=discard_local_ssd)
    if left:
        raise FleetError(power.listed("These nodes did not stop, and may still cost money:", left))


async def switch_off(
    power: PowerControl, nodes: Sequence[Node], reason: Reason, *, discard_local_ssd: bool
) -> tuple[Collection[str], dict[int, str]]:
    """Returns a line for each node that the gate spared, and why, by number, each other one did not stop."""
    limit = power.record.spec.timeouts.delete
    # No cloud stops a machine that is still starting.
    if starting := [node for node in nodes if power.machine(node).state == "pending"]:
        await power.until(starting, lambda machine: machine.state != "pending", limit, "waiting to stop")
    running = [machine for machine in map(power.machine, nodes) if machine.state in ("running", "pending")]
    power.reporter.status(f"stopping {counted(len(running), 'node')}")
    outcome = await retire(
        power, running, "stop and discard local SSDs" if discard_local_ssd else "stop", reason
    )
    stopping = [node for node in nodes if node.instance_id not in {*outcome.refused, *outcome.spared}]
    try:
        late = await power.until(stopping, is_off, limit, "stopping")
    finally:
        record_power(power.record, power.current(nodes), done="stopped")
    slow = dict.fromkeys(late, f"still stopping after {limit:g} s (`timeouts.delete`)")
    return outcome.spared.values(), power.by_number(nodes, outcome.refused) | slow


def is_off(machine: Machine) -> bool:
    return not machine.alive or (machine.state == "stopped" and not machine.is_stopping)


async def remove(power: PowerControl, node: Node, *, force: bool) -> None:
    tracker = power.tracker
    reason = await power.require_unused([node], "remove it", force=force, among=power.record.present)
    async with power.changing("remove", [node]):
        await teardown.end_machines(power, [node.instance_id or ""], reason)
        power.record = await with_machines(power.record, tracker)
        record_power(
            power.record,
            [replace(with_health(node, Health("gone", detail="removed")), stopped_at=None)],
            done="ended",
        )
        addresses = [
            item for item in tracker.support_resources.values() if item.machine_id == node.instance_id
        ]
        await teardown.remove_support_resources(power, addresses)
        await await_release(power, volumes_of(power.record.spec, node.num))
