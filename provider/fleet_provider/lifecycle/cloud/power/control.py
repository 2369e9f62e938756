"""What `stop`, `start`, `reboot` and `remove` share. None of them changes Pulumi's state."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Self

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import in_use_check
from fleet_provider.lifecycle.cloud.gate import Reason
from fleet_provider.lifecycle.cloud.in_use import look_for_work
from fleet_provider.lifecycle.cloud.lock import Purpose
from fleet_provider.lifecycle.cloud.read import open_tracker, with_machines
from fleet_provider.lifecycle.cloud.tracker import ResourceTracker
from fleet_provider.lifecycle.cloud.writer import Writer
from fleet_provider.lifecycle.concurrency import now, rounds
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store.journal import record_power
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.resources import Machine
from fleet_provider.model.wording import bulleted, some
from fleet_provider.planning.launch.machines import is_machine_of
from fleet_provider.planning.lock_rules import LAGGING_SETTLES
from fleet_provider.planning.nodes.in_use import controller_refusal, in_use_verdict, refusal, slurm_controller
from fleet_provider.spec import CloudSpec


class PowerControl(Writer):
    @classmethod
    async def open(cls, saved: FleetRecord[CloudSpec], reporter: Reporter) -> Self:
        reporter.status("looking at the fleet")
        tracker = await open_tracker(saved, saved.desired, patient=False)
        if _may_lag(saved, tracker):
            reporter.status("waiting for the cloud to list the whole fleet")
            await tracker.look_until_settled()
        if tracker.rival and not tracker.resources:
            owner = tracker.rival.owner or "another stack"
            raise FleetError(f"{saved.name} now belongs to {owner}. Run `pulumi refresh`.")
        return cls(await with_machines(saved, tracker), tracker, reporter)

    def choose(self, num: int | None) -> list[Node]:
        """Returns the node of that number, or with None all that exist."""
        nodes = [node for node in self.record.nodes if num in (None, node.num)]
        alive = {machine.id for machine in self.tracker.resources.alive}
        lacking = [
            f"{self.record.name_of(node)}: {node.reason}" for node in nodes if node.instance_id not in alive
        ]
        if num is not None and (lacking or not nodes):
            others = some(str(node.num) for node in self.record.nodes if node.instance_id in alive) or "none"
            why = lacking[0] if lacking else f"{self.record.name} has no node {num}"
            raise FleetError(f"{why}. The fleet's nodes: {others}.")
        if lacking:
            self.reporter.warn(bulleted("These nodes are left out:", lacking))
        chosen = [node for node in nodes if node.instance_id in alive]
        # AWS forgets the time of a stop at the next start.
        record_power(self.record, [node for node in chosen if node.status == "stopped"])
        return chosen

    def machine(self, node: Node) -> Machine:
        return self.tracker.machines[node.instance_id or ""]

    def current(self, nodes: Collection[Node]) -> list[Node]:
        ids = {node.instance_id for node in nodes}
        return [node for node in self.record.nodes if node.instance_id in ids]

    @asynccontextmanager
    async def changing(self, purpose: Purpose, nodes: Sequence[Node]) -> AsyncIterator[None]:
        """Holds the lock. Fails if a writer that came first has ended one of the chosen nodes."""
        async with self.locked(purpose):
            self.record = await with_machines(self.record, self.tracker)
            if ended := [node for node in nodes if not self.is_alive(node)]:
                names = some(map(self.record.name_of, ended))
                raise FleetError(f"Another command has just ended {names}, so nothing was changed.")
            yield

    def is_alive(self, node: Node) -> bool:
        return self.machine(node).alive and is_machine_of(node, self.machine(node))

    async def require_unused(
        self, nodes: Sequence[Node], verb: str, *, force: bool, among: Sequence[Node] = ()
    ) -> Reason:
        """Refuses before any wait for the lock. Returns what to tell the gate, which looks again.

        Slurm's controller must not go before the others `among` which it is.
        """
        if force or in_use_check.is_forced(self.record.spec):
            return Reason(forced=True)
        running = [node for node in nodes if self.machine(node).state == "running"]
        self.reporter.status("checking that no node is in use")
        if running and self.record.spec.readiness == "cloud":
            self.reporter.warn('With readiness="cloud", nothing checks whether a node is in use.')
        seen = await look_for_work(self.record, self.record.desired, running)
        found = in_use_verdict(list(seen.values()))
        remedy = f"Nothing was changed. To {verb} regardless, add --force."
        if text := refusal(found, remedy):
            raise FleetError(text)
        names = set(map(self.record.name_of, nodes))
        controller = slurm_controller(use.probe for use in seen.values())
        if set(map(self.record.name_of, among)) - names and (
            text := controller_refusal(controller, names, remedy)
        ):
            raise FleetError(text)
        if found.dead:
            self.reporter.warn(
                bulleted("Cannot reach these nodes. Going ahead without checking them for jobs:", found.dead)
            )
        return Reason(remedy, excused={name for name, node_use in seen.items() if node_use.silent})

    def by_number(self, nodes: Sequence[Node], reasons: Mapping[str, FleetError]) -> dict[int, str]:
        return {node.num: str(why) for node in nodes if (why := reasons.get(node.instance_id or ""))}

    async def until(
        self, nodes: Sequence[Node], is_done: Callable[[Machine], bool], limit: float, doing: str
    ) -> list[int]:
        """Returns the numbers of those that did not get there in time."""
        late = [node.num for node in nodes]
        async for _ in rounds(limit):
            self.require_lock()
            if nodes:
                self.reporter.status(f"{doing}: {len(nodes) - len(late)} of {len(nodes)} done")
                await self.tracker.look()
            if not (late := [node.num for node in nodes if not is_done(self.machine(node))]):
                break
        self.record = await with_machines(self.record, self.tracker)
        return late

    def listed(self, heading: str, reasons: Mapping[int, str], closing: str = "") -> str:
        alike: dict[str, list[str]] = {}
        for num, why in reasons.items():
            alike.setdefault(why, []).append(f"{self.record.name}-{num}")
        return bulleted(heading, (f"{some(names)}: {why}" for why, names in alike.items()), closing)


def _may_lag(saved: FleetRecord[CloudSpec], tracker: ResourceTracker) -> bool:
    """Whether an unlisted machine may only be late. If not, it has ended, and we need not wait for it."""
    starts = [node.started_at for node in saved.nodes if node.instance_id in tracker.unlisted]
    is_young = any(
        not time or (now() - time).total_seconds() < LAGGING_SETTLES * tracker.settle for time in starts
    )
    return bool(starts) and (is_young or not tracker.resources.anchors)
