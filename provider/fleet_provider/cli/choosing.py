"""Which fleets and nodes a command is about, and with whose login."""

from dataclasses import dataclass, replace
from pathlib import Path

from fleet_provider.cli.console import warn
from fleet_provider.cli.shared_file import load_fleets
from fleet_provider.engine import stacks
from fleet_provider.engine.stacks import SavedFleet
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.logins import check_login, with_login
from fleet_provider.planning.nodes import Node
from fleet_provider.planning.record import Record
from fleet_provider.planning.wording import some
from fleet_provider.spec import Spec


@dataclass(frozen=True)
class Source:
    stack: str | None = None
    all_stacks: bool = False
    from_file: Path | None = None
    user: str | None = None
    identity_file: Path | None = None

    def fleets(self, name: str | None = None) -> list[SavedFleet]:
        """`name` is a fleet's name, or its resource's, perhaps after `STACK/`."""
        check_login(self.user, self.identity_file)
        fleets = [
            replace(fleet, record=with_login(fleet.record, self.user, self.identity_file))
            for fleet in self._load()
        ]
        if name is None:
            return fleets
        if found := [fleet for fleet in fleets if name in _names(fleet)]:
            return found
        known = some(fleet.record.wish.name for fleet in fleets) or "none"
        raise FleetError(f"There is no fleet named {name}. The fleets here: {known}.")

    def fleet(self, name: str) -> SavedFleet:
        first, *others = found = self.fleets(name)
        if others:
            choices = some(f"{fleet.stack}/{fleet.record.wish.name}" for fleet in found)
            raise FleetError(f"Several fleets are named {name}. Give one of: {choices}.")
        return first

    def _load(self) -> list[SavedFleet]:
        if sum(map(bool, (self.stack, self.all_stacks, self.from_file))) > 1:
            raise FleetError("Give only one of --stack, --all-stacks and --from.")
        if self.from_file:
            return load_fleets(self.from_file)
        if not self.all_stacks:
            return stacks.fleets_in(self.stack)
        fleets, unread = stacks.fleets_of(stacks.stack_names())
        for stack, cause in unread.items():
            warn(f"The stack {stack} is left out. {cause}")
        return fleets


def split_target(target: str) -> tuple[str, int | None]:
    """`FLEET` or `FLEET:NUM`."""
    name, colon, num = target.rpartition(":")
    if not colon:
        return target, None
    if not (num.isascii() and num.isdecimal()):
        raise FleetError(f"{target} is not FLEET or FLEET:NUM. `pulumi-fleet status` shows the numbers.")
    return name, int(num)


def node_in(record: Record[Spec], num: int) -> Node:
    for node in record.nodes:
        if node.num == num:
            return node
    known = some(str(node.num) for node in record.nodes) or "none"
    raise FleetError(f"{record.wish.name} has no node {num}. Its nodes: {known}.")


def _names(fleet: SavedFleet) -> list[str]:
    names = [fleet.record.wish.name, fleet.record.wish.owner.resource]
    return [*names, *(f"{fleet.stack}/{name}" for name in names)]
