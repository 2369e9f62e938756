"""Starts a fleet's stopped nodes: all of them, or none."""

import time
from collections.abc import Sequence

from fleet_provider.errors import FleetError
from fleet_provider.hosts.endpoint import HostError
from fleet_provider.lifecycle.access import Ssh, endpoints, open_ssh
from fleet_provider.lifecycle.cloud import autostop
from fleet_provider.lifecycle.cloud.stopping import is_off, switch_off
from fleet_provider.lifecycle.cloud.switchboard import Switchboard
from fleet_provider.lifecycle.journal import record_event, record_power
from fleet_provider.lifecycle.waiting import each, rounds
from fleet_provider.planning.holdings import Machine
from fleet_provider.planning.nodes import Node
from fleet_provider.planning.wording import bulleted, counted


async def start(board: Switchboard, nodes: Sequence[Node]) -> None:
    limit = board.record.wish.spec.timeouts.delete
    if any(board.machine(node).is_stopping for node in nodes):
        if late := await board.until(nodes, is_off, limit, "waiting for a stop to finish"):
            reasons = dict.fromkeys(late, f"still stopping after {limit:g} s (`timeouts.delete`)")
            raise FleetError(board.listed("Nothing was started:", reasons))
        record_power(board.record, board.current(nodes))
    attempt = _Start(board, nodes)
    try:
        await attempt.run()
    except BaseException as error:
        outcome = await attempt.undo()
        if not isinstance(error, FleetError):
            board.reporter.warn(outcome)
            raise
        record_event(board.record, "failed", detail=f"start: {' '.join(str(error).split())}")
        raise FleetError(f"{error}\n{outcome}") from None


class _Start:
    def __init__(self, board: Switchboard, nodes: Sequence[Node]) -> None:
        self._board, self._nodes, self._spec = board, nodes, board.record.wish.spec
        self._last_starts = {node.instance_id: board.machine(node).started_at for node in nodes}
        self._refused: dict[int, str] = {}
        self._failure = f"{board.record.wish.name} did not start:"

    async def run(self) -> None:
        board, limit = self._board, self._spec.timeouts.ready
        board.reporter.status(f"starting {counted(len(self._nodes), 'node')}")
        self._refused = await board.ask(self._nodes, lambda cloud, machines: cloud.start(machines))
        self._require(self._refused)
        await board.until(
            self._nodes, lambda one: self._moved(one) and one.state != "pending", limit, "starting"
        )
        record_power(board.record, board.current(self._nodes), done="started")
        machines = {node.num: board.machine(node) for node in self._nodes}
        self._require(
            {n: f"it is {m.state}. {m.state_reason}" for n, m in machines.items() if m.state != "running"}
        )
        if self._spec.readiness == "ssh":
            async with open_ssh(self._spec, board.record.pins) as ssh:
                await self._repair(
                    ssh, await await_logins(board, ssh, board.current(self._nodes), self._failure)
                )

    async def undo(self) -> str:
        board = self._board
        try:
            # A list that lags shows a machine as stopped for a while after its start.
            unsure = [node for node in self._nodes if node.num not in self._refused]
            await board.until(unsure, self._moved, self._spec.timeouts.settle, "undoing the start")
            await board.estate.look()
            left = await switch_off(board, self._nodes, discard_local_ssd=False)
        except FleetError as error:
            left = {node.num: str(error) for node in self._nodes}
        if left:
            remedy = f"Run `pulumi-fleet stop {board.record.wish.name}`."
            return board.listed("These nodes could not be stopped again, and may cost money:", left, remedy)
        return "The nodes are stopped again, with their disks. Try again later."

    def _moved(self, machine: Machine) -> bool:
        return machine.state != "stopped" or machine.started_at != self._last_starts[machine.id]

    def _require(self, faults: dict[int, str]) -> None:
        if faults:
            raise FleetError(self._board.listed(self._failure, faults))

    async def _repair(self, ssh: Ssh, nodes: Sequence[Node]) -> None:
        """An update cannot reach a stopped node, whose former idle rule would end it against the spec."""
        board = self._board
        stale = [node for node in nodes if node.needs_repair]
        failures = await autostop.install(ssh, board.record, stale)
        if failures:
            board.reporter.warn(bulleted("These nodes keep their former idle rule:", failures.values()))
        await autostop.allow_ending(board.estate, board.record, stale, failures)


async def await_logins(board: Switchboard, ssh: Ssh, nodes: Sequence[Node], failure: str) -> list[Node]:
    """Returns those that let us in. One that answers and refuses this login has started all the same."""
    timeouts, logins = board.record.wish.spec.timeouts, endpoints(board.record)
    waiting, patience = [node.num for node in nodes], time.monotonic() + timeouts.ready
    failures: dict[int, FleetError] = {}
    async for _ in rounds(timeouts.ready):
        board.reporter.status(f"waiting for SSH: {len(nodes) - len(waiting)} of {len(nodes)} are up")
        _, failures = await each(waiting, lambda num: ssh.hosts.look(logins[num]))
        waiting = list(failures)
        if not any(map(_is_silence, failures.values())):
            # A node refuses logins for the last seconds of its boot.
            patience = min(patience, time.monotonic() + timeouts.settle)
        if not waiting or time.monotonic() > patience:
            break
    if silent := {num: str(error) for num, error in failures.items() if _is_silence(error)}:
        raise FleetError(board.listed(failure, silent))
    if failures:
        reasons = {num: str(error) for num, error in failures.items()}
        board.reporter.warn(board.listed("These nodes run, but did not let us in:", reasons))
    return [node for node in nodes if node.num not in failures]


def _is_silence(error: FleetError) -> bool:
    return isinstance(error, HostError) and error.kind in ("unreachable", "jump")
