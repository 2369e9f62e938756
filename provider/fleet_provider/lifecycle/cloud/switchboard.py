"""A cloud fleet as the commands that switch its nodes on and off see it. None changes the Pulumi state."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import guard
from fleet_provider.lifecycle.cloud.delete import sight
from fleet_provider.lifecycle.cloud.estate import Estate
from fleet_provider.lifecycle.cloud.read import open_estate, with_machines
from fleet_provider.lifecycle.journal import record_power
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.waiting import each, in_thread, now, rounds
from fleet_provider.planning.holdings import Machine
from fleet_provider.planning.nodes import Node
from fleet_provider.planning.record import Record
from fleet_provider.planning.usage import clearance
from fleet_provider.planning.wording import bulleted, some
from fleet_provider.spec import CloudSpec

# A list can lag behind a launch for this many times `timeouts.settle`.
_YOUNG = 5


@dataclass
class Switchboard:
    record: Record[CloudSpec]
    estate: Estate
    reporter: Reporter

    @classmethod
    async def open(cls, saved: Record[CloudSpec], reporter: Reporter) -> Self:
        reporter.status("looking at the fleet")
        estate = await open_estate(saved, saved.wish, patient=False)
        if _may_lag(saved, estate):
            reporter.status("waiting for the cloud to list the whole fleet")
            await estate.look_until_settled()
        if estate.rival and not estate.holdings:
            owner = estate.rival.owner or "another stack"
            raise FleetError(f"{saved.wish.name} now belongs to {owner}. Run `pulumi refresh`.")
        return cls(await with_machines(saved, estate), estate, reporter)

    def choose(self, num: int | None) -> list[Node]:
        """That node, or all that exist."""
        nodes = [node for node in self.record.nodes if num in (None, node.num)]
        alive = {machine.id for machine in self.estate.holdings.alive}
        lacking = [
            f"{self.record.name_of(one)}: {one.reason}" for one in nodes if one.instance_id not in alive
        ]
        if num is not None and (lacking or not nodes):
            others = some(str(node.num) for node in self.record.nodes if node.instance_id in alive) or "none"
            why = lacking[0] if lacking else f"{self.record.wish.name} has no node {num}"
            raise FleetError(f"{why}. The fleet's nodes: {others}.")
        if lacking:
            self.reporter.warn(bulleted("These nodes are left out:", lacking))
        chosen = [node for node in nodes if node.instance_id in alive]
        # AWS forgets the time of a stop at the next start.
        record_power(self.record, [node for node in chosen if node.status == "stopped"])
        return chosen

    def machine(self, node: Node) -> Machine:
        return self.estate.machines[node.instance_id or ""]

    def current(self, nodes: Collection[Node]) -> list[Node]:
        ids = {node.instance_id for node in nodes}
        return [node for node in self.record.nodes if node.instance_id in ids]

    async def require_unused(self, nodes: Sequence[Node], verb: str, *, force: bool) -> None:
        running = [node for node in nodes if self.machine(node).state == "running"]
        if force or guard.is_forced(self.record.wish.spec) or not running:
            return
        self.reporter.status("checking that no node is in use")
        if self.record.wish.spec.readiness == "cloud":
            self.reporter.warn('With readiness="cloud", nothing checks whether a node is in use.')
        found = clearance(await sight(self.record, self.record.wish, running))
        remedy = f"Nothing was changed. To {verb} regardless, add --force."
        if found.in_use:
            raise FleetError(bulleted("These nodes are in use:", found.in_use, remedy))
        if found.unseen:
            raise FleetError(bulleted("Cannot tell whether these nodes are in use:", found.unseen, remedy))
        if found.dead:
            self.reporter.warn(bulleted("These nodes do not answer, so they go unchecked:", found.dead))

    async def ask(
        self, nodes: Sequence[Node], call: Callable[[Cloud, list[Machine]], Mapping[str, str]]
    ) -> dict[int, str]:
        """Returns why, by number, for each node that its cloud refused."""
        machines = [self.machine(node) for node in nodes]
        parts = {
            one.backend: [other for other in machines if other.backend == one.backend] for one in machines
        }
        answers, failures = await each(
            parts, lambda one: in_thread(call, self.estate.clouds[one], parts[one])
        )
        refused = {name: why for answer in answers.values() for name, why in answer.items()}
        refused |= {one.id: str(error) for backend, error in failures.items() for one in parts[backend]}
        return {node.num: refused[node.instance_id] for node in nodes if node.instance_id in refused}

    async def until(
        self, nodes: Sequence[Node], is_done: Callable[[Machine], bool], limit: float, doing: str
    ) -> list[int]:
        """Returns the numbers of those that did not get there in time."""
        late = [node.num for node in nodes]
        async for _ in rounds(limit):
            if nodes:
                self.reporter.status(f"{doing}: {len(nodes) - len(late)} of {len(nodes)} done")
                await self.estate.look()
            if not (late := [node.num for node in nodes if not is_done(self.machine(node))]):
                break
        self.record = await with_machines(self.record, self.estate)
        return late

    def listed(self, heading: str, reasons: Mapping[int, str], closing: str = "") -> str:
        alike: dict[str, list[str]] = {}
        for num, why in reasons.items():
            alike.setdefault(why, []).append(f"{self.record.wish.name}-{num}")
        return bulleted(heading, (f"{some(names)}: {why}" for why, names in alike.items()), closing)


def _may_lag(saved: Record[CloudSpec], estate: Estate) -> bool:
    """Otherwise a machine that is not listed has ended, and waiting for it would delay every command."""
    starts = [node.started_at for node in saved.nodes if node.instance_id in estate.unlisted]
    is_young = any(not time or (now() - time).total_seconds() < _YOUNG * estate.settle for time in starts)
    return bool(starts) and (is_young or not estate.holdings.anchors)
