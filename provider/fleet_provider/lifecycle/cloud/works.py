"""What one create or update builds with, and the fixtures that it makes on the way."""

import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.access import Ssh
from fleet_provider.lifecycle.cloud import teardown
from fleet_provider.lifecycle.cloud.estate import Estate, Place
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.waiting import every, in_thread
from fleet_provider.planning.capacity import Offer
from fleet_provider.planning.holdings import Fixture, Holdings
from fleet_provider.planning.identity import Progress
from fleet_provider.planning.record import Keys
from fleet_provider.planning.refusals import CloudError
from fleet_provider.planning.wish import Wish
from fleet_provider.spec import CloudSpec

T = TypeVar("T")


def tagged(wish: Wish[CloudSpec]) -> CloudSpec:
    return wish.spec.model_copy(update={"tags": {**wish.added_tags, **wish.spec.tags}})


@dataclass
class Works:
    wish: Wish[CloudSpec]
    keys: Keys
    estate: Estate
    ssh: Ssh
    reporter: Reporter
    progress: Progress
    """What a new anchor starts with."""
    _opened: set[Place] = field(default_factory=set)

    @property
    def spec(self) -> CloudSpec:
        return tagged(self.wish)

    async def make(self, place: Place, call: Callable[[], Awaitable[T]]) -> T:
        """Unless the cloud clearly refused, a call that fails may have made something."""
        self.estate.visit(place)
        try:
            return await call()
        except BaseException as error:
            if not isinstance(error, CloudError) or error.kind == "transient":
                self.estate.doubt(place)
            raise

    async def open_firewall(self, place: Place) -> None:
        if place in self._opened:
            return
        estate, (backend, region) = self.estate, place
        progress = replace(self.progress, beat=int(time.time()))
        arguments = estate.stamp, progress, self.spec, region
        made = await self.make(place, lambda: in_thread(estate.clouds[backend].open_firewall, *arguments))
        estate.add(Holdings(fixtures=made))
        self._opened.add(place)

    def forget_firewalls(self) -> None:
        self._opened.clear()

    async def make_group(self, offer: Offer) -> str:
        estate, cloud = self.estate, self.estate.clouds[offer.backend]
        place = offer.backend, offer.region
        group = await self.make(place, lambda: in_thread(cloud.make_group, estate.stamp, self.spec, offer))
        estate.add(Holdings(fixtures=(group,)))
        return group.id

    async def report(self, progress: Progress) -> None:
        clouds, anchors = self.estate.clouds, self.estate.holdings.anchors
        mine = [replace(anchor, stamp=self.estate.stamp) for anchor in anchors]
        await every(mine, lambda anchor: in_thread(clouds[anchor.backend].report, anchor, progress))

    async def beat(self, beat: int) -> None:
        await self.report(replace(self.progress, beat=beat))

    async def discard(self, ids: Collection[str]) -> None:
        """Ends machines, and frees the addresses of all that have ended: they are scarce, and cost money."""
        await teardown.end_machines(self.estate, ids, self.spec.timeouts.delete, self.reporter)
        alive = {machine.id for machine in self.estate.standing}
        held = self.estate.fixtures.values()
        await self._remove([one for one in held if one.kind == "address" and one.machine_id not in alive])

    async def tidy(self) -> None:
        """Removes the groups and firewalls of the places that a failover left. One anchor always stays."""
        machines, held = self.estate.standing, list(self.estate.fixtures.values())
        groups = {(machine.region, machine.placement_group) for machine in machines}
        spare = [one for one in held if one.kind == "placement" and (one.region, one.id) not in groups]
        if machines:
            homes = {(machine.backend, machine.region) for machine in machines} | self.estate.doubted
            homes |= {(backend, "") for backend, _ in homes}
            spare += [
                one for one in held if one.kind == "firewall" and (one.backend, one.region) not in homes
            ]
        try:
            await self.discard(())
            await self._remove(spare)
        except FleetError as error:
            self.reporter.warn(f"{error}\nThe next update or destroy tries again.")

    async def _remove(self, fixtures: Sequence[Fixture]) -> None:
        await teardown.remove_fixtures(self.estate, fixtures, self.spec.timeouts.delete, self.reporter)
        for fixture in fixtures:
            self.estate.fixtures.pop(fixture.id, None)
            if fixture.kind == "firewall":
                self.forget_firewalls()
