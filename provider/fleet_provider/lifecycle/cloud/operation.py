"""What one create or update builds with, and the fixtures that it makes on the way."""

import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from fleet_provider.errors import FleetError, LockLost
from fleet_provider.lifecycle.cloud import teardown
from fleet_provider.lifecycle.cloud.gate import Reason
from fleet_provider.lifecycle.cloud.tracker import Place
from fleet_provider.lifecycle.cloud.writer import Writer, tagged
from fleet_provider.lifecycle.concurrency import every, in_thread
from fleet_provider.lifecycle.ssh_access import Ssh
from fleet_provider.model.capacity import Offer
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.desired import Wish
from fleet_provider.model.identity import Progress
from fleet_provider.model.record import Keys
from fleet_provider.model.resources import Fixture, Holdings, Machine
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.lock_rules import home_anchor
from fleet_provider.spec import CloudSpec

T = TypeVar("T")


@dataclass
class Works(Writer):
    wish: Wish[CloudSpec]
    keys: Keys
    ssh: Ssh
    progress: Progress
    """What a new anchor starts with."""
    launches: set[str] = field(default_factory=set)
    """The tokens of the launch requests that this operation has sent."""
    opened: set[Place] = field(default_factory=set)
    """The places whose firewall needs no more work."""

    def __post_init__(self) -> None:
        self.successor = self.wish

    @property
    def spec(self) -> CloudSpec:
        return tagged(self.wish)

    @property
    def own_machines(self) -> list[Machine]:
        return [machine for machine in self.estate.standing if machine.launch in self.launches]

    async def make(self, place: Place, call: Callable[[], Awaitable[T]]) -> T:
        """Unless the cloud clearly refused, a call that fails may have made something."""
        await self.fence()
        self.estate.visit(place)
        try:
            return await call()
        except BaseException as error:
            if not isinstance(error, CloudError) or error.kind == "transient":
                self.estate.doubt(place)
            raise

    async def open_firewall(self, place: Place) -> None:
        if place in self.opened:
            return
        estate, (backend, region) = self.estate, place
        is_secondary = bool(self.lock and home_anchor(estate.holdings))
        progress = replace(self.progress, beat=int(time.time()), secondary=is_secondary)
        arguments = estate.stamp, progress, self.spec, region
        made = await self.make(place, lambda: in_thread(estate.clouds[backend].open_firewall, *arguments))
        estate.add(Holdings(fixtures=made))
        self.opened.add(place)

    async def make_group(self, offer: Offer) -> str:
        estate, cloud = self.estate, self.estate.clouds[offer.backend]
        place = offer.backend, offer.region
        group = await self.make(place, lambda: in_thread(cloud.make_group, estate.stamp, self.spec, offer))
        estate.add(Holdings(fixtures=(group,)))
        return group.id

    async def report(self, progress: Progress) -> None:
        estate, held = self.estate, self.estate.holdings
        home = home_anchor(held) or next(iter(held.anchors), None)

        def write(anchor: Fixture) -> None:
            own = replace(progress, secondary=bool(self.lock) and anchor != home)
            estate.clouds[anchor.backend].report(replace(anchor, stamp=estate.stamp), own)

        await self.fence()
        await every(held.anchors, lambda anchor: in_thread(write, anchor))

    async def beat(self, beat: int) -> None:
        await self.report(replace(self.progress, beat=beat))

    async def discard(self, ids: Collection[str], reason: Reason | None = None) -> Collection[str]:
        """Ends machines, and frees the addresses of all that have ended: they are scarce, and cost money.

        Returns the ids of those that stay because they are in use.
        """
        own = {machine.id for machine in self.own_machines}
        spared = await teardown.end_machines(self, ids, reason or Reason(excused=own))
        if spared:
            self.reporter.warn(bulleted("These nodes are not ended, as they may be in use:", spared.values()))
        alive = {machine.id for machine in self.estate.standing}
        held = self.estate.fixtures.values()
        await self.remove([one for one in held if one.kind == "address" and one.machine_id not in alive])
        return spared.keys()

    async def tidy(self) -> None:
        """Removes the groups and firewalls of the places that a failover left. One anchor always stays."""
        machines, held = self.estate.standing, list(self.estate.fixtures.values())
        groups = {(machine.region, machine.placement_group) for machine in machines}
        spare = [one for one in held if one.kind == "placement" and (one.region, one.id) not in groups]
        if machines:
            homes = {(machine.backend, machine.region) for machine in machines} | self.estate.doubted
            if self.lock and (anchor := home_anchor(self.estate.holdings)):
                homes.add((anchor.backend, anchor.region))
            homes |= {(backend, "") for backend, _ in homes}
            spare += [
                one for one in held if one.kind == "firewall" and (one.backend, one.region) not in homes
            ]
        try:
            await self.discard(())
            await self.remove(spare)
        except LockLost:
            raise
        except FleetError as error:
            self.reporter.warn(f"{error}\nThe next update or destroy tries again.")

    async def remove(self, fixtures: Sequence[Fixture]) -> None:
        await teardown.remove_fixtures(self, fixtures)
        for fixture in fixtures:
            self.estate.fixtures.pop(fixture.id, None)
            if fixture.kind == "firewall":
                self.opened.clear()
