"""Which fleets and nodes a command is about, and with whose login."""

import asyncio
from dataclasses import dataclass, replace
from pathlib import Path

from fleet_provider.actions.shared_file import load_fleets
from fleet_provider.cli.console import progress, warn
from fleet_provider.engine.pulumi_cli import stacks
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.ssh_access import check_login, with_login
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import some
from fleet_provider.spec import Spec


@dataclass(frozen=True)
class FleetSource:
    stack: str | None = None
    all_stacks: bool = False
    from_file: Path | None = None
    user: str | None = None
    identity_file: Path | None = None

    def fleets(self, name: str | None = None) -> list[SavedFleet]:
        """`name` is a fleet's name, or its resource's, perhaps after `STACK/`."""
        return self.read(name)[0]

    def read(self, name: str | None = None) -> tuple[list[SavedFleet], dict[str, str]]:
        """The fleets, and why each stack or fleet that is left out could not be read."""
        check_login(self.user, self.identity_file)
        fleets, unread = self._load()
        for part, cause in unread.items():
            warn(f"{part} is left out. {cause}")
        found = [fleet for fleet in fleets if name is None or name in _names(fleet)]
        if name is not None and not found:
            known = some(fleet.record.name for fleet in fleets) or "none"
            raise FleetError(f"There is no fleet named {name}. The fleets here: {known}.")
        own = [replace(one, record=with_login(one.record, self.user, self.identity_file)) for one in found]
        return own, unread

    def fleet(self, name: str) -> SavedFleet:
        first, *others = found = self.fleets(name)
        if others:
            choices = some(f"{fleet.stack}/{fleet.record.name}" for fleet in found)
            raise FleetError(f"Several fleets are named {name}. Give one of: {choices}.")
        return first

    def nodes(self, target: str) -> tuple[FleetRecord[Spec], list[Node]]:
        """For `FLEET[:NUM]`, at the addresses that the cloud gives now. There is at least one."""
        fleet, nodes = self.located(target)
        return fleet.record, nodes

    def located(self, target: str) -> tuple[SavedFleet, list[Node]]:
        """Like `nodes`, with the whole of the saved fleet."""
        from fleet_provider.lifecycle.observe import locate

        name, num = split_target(target)
        with progress("finding the nodes") as reporter:
            fleet = self.fleet(name)
            record = asyncio.run(locate(fleet.record, reporter))
        if num is None and not record.present:
            raise FleetError(f"{record.name} has no nodes at present.")
        return replace(fleet, record=record), list(record.present) if num is None else [node_in(record, num)]

    def _load(self) -> tuple[list[SavedFleet], dict[str, str]]:
        if sum(map(bool, (self.stack, self.all_stacks, self.from_file))) > 1:
            raise FleetError("Give only one of --stack, --all-stacks and --from.")
        if self.from_file:
            return load_fleets(self.from_file), {}
        if self.all_stacks:
            return stacks.fleets_of(stacks.stack_names())
        return stacks.readable_fleets(self.stack)


def split_target(target: str) -> tuple[str, int | None]:
    """`FLEET` or `FLEET:NUM`."""
    name, colon, num = target.rpartition(":")
    if not colon:
        return target, None
    if not (num.isascii() and num.isdecimal()):
        raise FleetError(f"{target} is not FLEET or FLEET:NUM. `pulumi-fleet status` shows the numbers.")
    return name, int(num)


def one_node(target: str) -> str:
    if split_target(target)[1] is None:
        raise FleetError(f"Name one node, as in {target}:0. `pulumi-fleet status` shows the numbers.")
    return target


def node_in(record: FleetRecord[Spec], num: int) -> Node:
    for node in record.nodes:
        if node.num == num:
            return node
    known = some(str(node.num) for node in record.nodes) or "none"
    raise FleetError(f"{record.name} has no node {num}. Its nodes: {known}.")


def absence(node: Node) -> str | None:
    """Why it is no use to try a login."""
    if node.status == "stopped":
        return "It is stopped. `pulumi-fleet start` starts it."
    if node.status == "missing":
        return f"It is missing: {node.reason}."
    return None if node.hostname else "It has no address yet."


def _names(fleet: SavedFleet) -> list[str]:
    names = [fleet.record.name, fleet.record.desired.owner.resource]
    return [*names, *(f"{fleet.stack}/{name}" for name in names)]
