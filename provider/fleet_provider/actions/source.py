"""Finds the fleets and nodes that a command names, in Pulumi's stacks or in an exported file."""

import asyncio
import getpass
import os
from dataclasses import dataclass, replace
from pathlib import Path

from fleet_provider.actions.shared_file import load_fleets
from fleet_provider.actions.threads import read_in_thread
from fleet_provider.engine.credentials import StackSettings
from fleet_provider.engine.pulumi_cli import stacks
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.observe import locate
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import check_login, with_login
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import some
from fleet_provider.spec import Spec

NO_FLEETS = "There are no fleets here. `pulumi up` makes them, and --all-stacks looks in other stacks."


@dataclass(frozen=True)
class FleetSource:
    """Where to read fleets from, and which login to use on their nodes."""

    stack: str | None = None
    all_stacks: bool = False
    from_file: Path | None = None
    user: str | None = None
    identity_file: Path | None = None

    @property
    def person(self) -> str:
        """The name under which this user's jobs and cordons are listed."""
        try:
            return self.user or getpass.getuser()
        except (KeyError, OSError):
            return f"uid{os.getuid()}"

    async def read(self, name: str | None, reporter: Reporter) -> tuple[list[SavedFleet], dict[str, str]]:
        """Returns the fleets, and the error of each stack or fleet that could not be read.

        `name` is a fleet's name or its resource's name, with or without `STACK/`. None means all fleets.
        """
        check_login(self.user, self.identity_file)
        fleets, unread = await read_in_thread(self._load)
        for part, cause in unread.items():
            reporter.warn(f"{part} is left out. {cause}")
        found = [fleet for fleet in fleets if name is None or name in _names(fleet)]
        if name is not None and not found:
            known = some(fleet.record.name for fleet in fleets) or "none"
            raise FleetError(f"There is no fleet named {name}. The fleets here: {known}.")
        if not self.from_file:
            found = await self._with_credentials(found, reporter)
        login = self.user, self.identity_file
        return [replace(fleet, record=with_login(fleet.record, *login)) for fleet in found], unread

    async def fleets(self, name: str | None, reporter: Reporter) -> list[SavedFleet]:
        return (await self.read(name, reporter))[0]

    async def fleet(self, name: str, reporter: Reporter) -> SavedFleet:
        first, *others = found = await self.fleets(name, reporter)
        if others:
            choices = some(f"{fleet.stack}/{fleet.record.name}" for fleet in found)
            raise FleetError(f"Several fleets are named {name}. Give one of: {choices}.")
        return first

    async def nodes(self, target: str, reporter: Reporter) -> tuple[SavedFleet, list[Node]]:
        """Returns the fleet and at least one node for `FLEET[:NUM]`, with their current addresses."""
        name, num = split_target(target)
        fleet = await self.fleet(name, reporter)
        record = await locate(fleet.record, reporter)
        if num is None and not record.present:
            raise FleetError(f"{record.name} has no nodes at present.")
        return replace(fleet, record=record), list(record.present) if num is None else [_node(record, num)]

    async def _with_credentials(self, fleets: list[SavedFleet], reporter: Reporter) -> list[SavedFleet]:
        settings = StackSettings()

        async def completed(fleet: SavedFleet) -> SavedFleet:
            stack = fleet.stack if self.all_stacks else self.stack
            return replace(fleet, record=await settings.applied(fleet.record, stack, reporter, hints=True))

        return list(await asyncio.gather(*map(completed, fleets)))

    def _load(self) -> tuple[list[SavedFleet], dict[str, str]]:
        if sum(map(bool, (self.stack, self.all_stacks, self.from_file))) > 1:
            raise FleetError("Give only one of --stack, --all-stacks and --from.")
        if self.from_file:
            return load_fleets(self.from_file), {}
        if self.all_stacks:
            return stacks.fleets_of(stacks.stack_names())
        return stacks.readable_fleets(self.stack)


def split_target(target: str) -> tuple[str, int | None]:
    """Splits `FLEET` or `FLEET:NUM` into the name and the number."""
    name, colon, num = target.rpartition(":")
    if not colon:
        return target, None
    if not (num.isascii() and num.isdecimal()):
        raise FleetError(f"{target} is not FLEET or FLEET:NUM. `pulumi-fleet status` shows the numbers.")
    return name, int(num)


def require_one_node(target: str) -> str:
    if split_target(target)[1] is None:
        raise FleetError(f"Name one node, as in {target}:0. `pulumi-fleet status` shows the numbers.")
    return target


def why_no_login(node: Node) -> str | None:
    """Returns why a login to the node cannot work, or None if it is worth trying."""
    if node.status == "stopped":
        return "It is stopped. `pulumi-fleet start` starts it."
    if node.status == "missing":
        return f"It is missing: {node.reason}."
    return None if node.hostname else "It has no address yet."


def _node(record: FleetRecord[Spec], num: int) -> Node:
    for node in record.nodes:
        if node.num == num:
            return node
    known = some(str(node.num) for node in record.nodes) or "none"
    raise FleetError(f"{record.name} has no node {num}. Its nodes: {known}.")


def _names(fleet: SavedFleet) -> list[str]:
    names = [fleet.record.name, fleet.record.desired.owner.resource]
    return [*names, *(f"{fleet.stack}/{name}" for name in names)]
