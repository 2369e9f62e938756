"""Stops and ends nodes at a user's word."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud import teardown
from fleet_provider.lifecycle.cloud.gate import Reason, retire
from fleet_provider.lifecycle.cloud.power.control import Switchboard
from fleet_provider.lifecycle.cloud.read import with_machines
from fleet_provider.lifecycle.concurrency import in_thread
from fleet_provider.lifecycle.store.journal import record_power
from fleet_provider.model.nodes import Node
from fleet_provider.model.resources import Machine
from fleet_provider.model.wording import counted
from fleet_provider.planning.power.stop_terms import Terms, stop_terms


async def terms_of_stop(board: Switchboard, nodes: Sequence[Node], *, discard_local_ssd: bool) -> Terms:
    with_ssd: list[str] = []
    for backend in {board.machine(node).backend for node in nodes}:
        machines = [board.machine(node) for node in nodes if node.backend == backend]
        with_ssd += [one.id for one in await in_thread(board.estate.clouds[backend].with_local_ssd, machines)]
    return stop_terms(board.record, nodes, with_ssd, discard_local_ssd=discard_local_ssd)


async def stop(board: Switchboard, nodes: Sequence[Node], *, discard_local_ssd: bool, force: bool) -> None:
    if not nodes:
        return
    reason = await board.require_unused(nodes, "stop", force=force)
    async with board.changing("stop", nodes):
        _, left = await switch_off(board, nodes, reason, discard_local_ssd=discard_local_ssd)
    if left:
        raise FleetError(board.listed("These nodes did not stop, and may still cost money:", left))


async def switch_off(
    board: Switchboard, nodes: Sequence[Node], reason: Reason, *, discard_local_ssd: bool
) -> tuple[Collection[str], dict[int, str]]:
    """Returns a line for each node that the gate spared, and why, by number, each other one did not stop."""
    limit = board.record.wish.spec.timeouts.delete
    # No cloud stops a machine that is still starting.
    if starting := [node for node in nodes if board.machine(node).state == "pending"]:
        await board.until(starting, lambda machine: machine.state != "pending", limit, "waiting to stop")
    running = [machine for machine in map(board.machine, nodes) if machine.state in ("running", "pending")]
    board.reporter.status(f"stopping {counted(len(running), 'node')}")
    outcome = await retire(
        board, running, "stop and discard local SSDs" if discard_local_ssd else "stop", reason
    )
    stopping = [node for node in nodes if node.instance_id not in {*outcome.refused, *outcome.spared}]
    try:
        late = await board.until(stopping, is_off, limit, "stopping")
    finally:
        record_power(board.record, board.current(nodes), done="stopped")
    slow = dict.fromkeys(late, f"still stopping after {limit:g} s (`timeouts.delete`)")
    return outcome.spared.values(), board.by_number(nodes, outcome.refused) | slow


def is_off(machine: Machine) -> bool:
    return not machine.alive or (machine.state == "stopped" and not machine.is_stopping)


async def remove(board: Switchboard, node: Node, *, force: bool) -> None:
    estate = board.estate
    reason = await board.require_unused([node], "remove it", force=force)
    async with board.changing("remove", [node]):
        await teardown.end_machines(board, [node.instance_id or ""], reason)
        board.record = await with_machines(board.record, estate)
        record_power(
            board.record, [replace(node, status="missing", reason="removed", stopped_at=None)], done="ended"
        )
        addresses = [one for one in estate.fixtures.values() if one.machine_id == node.instance_id]
        await teardown.remove_fixtures(board, addresses)
