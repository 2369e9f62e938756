"""A command that changes a cloud fleet. It takes the fleet's lock, and only then lists and decides."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from fleet_provider.errors import FleetError, LockLost
from fleet_provider.lifecycle.cloud.lock import Lock, Purpose
from fleet_provider.lifecycle.cloud.tracker import Estate
from fleet_provider.lifecycle.concurrency import each, heartbeat, in_thread, rounds
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.desired import Wish
from fleet_provider.model.record import Record
from fleet_provider.model.resources import Fixture
from fleet_provider.planning.lock_rules import home_anchor, home_of, lacks_a_launch
from fleet_provider.spec import CloudSpec, FleetSpec


def tagged(wish: Wish[CloudSpec]) -> CloudSpec:
    return wish.spec.model_copy(update={"tags": {**wish.added_tags, **wish.spec.tags}})


@dataclass
class Writer:
    record: Record[CloudSpec]
    estate: Estate
    reporter: Reporter
    successor: Wish[FleetSpec] | None = field(default=None, kw_only=True)
    """What the program says now, if that differs from the record. Its time limits and its login are used."""
    lock: Lock | None = field(default=None, kw_only=True)
    """None in a create: until that ends, no state has the fleet, and its anchor keeps other creates out."""
    late_call_possible: bool = field(default=False, kw_only=True)
    """We broke the lock of a writer that was about to end or stop machines, and still may if it wakes."""

    @property
    def latest(self) -> Wish[FleetSpec]:
        return self.successor or self.record.wish

    async def fence(self) -> None:
        """Raises LockLost unless the lock is still ours. Call it just before each change."""
        await in_thread(self.fence_in_thread)

    def fence_in_thread(self) -> None:
        if self.lock:
            self.lock.renew()

    def require_lock(self) -> None:
        """Ends a long wait once a heartbeat has found the lock broken. It makes no call."""
        if self.lock:
            self.lock.require()

    async def regain_lock(self) -> bool:
        """Returns whether another writer had the lock. A rollback goes on without it if it must."""
        was_lost = False
        try:
            try:
                await self.fence()
            except LockLost:
                was_lost = True
                if self.lock:
                    await self.lock.acquire(self.reporter)
        except FleetError:
            self.lock = None
        return was_lost

    @asynccontextmanager
    async def locked(self, purpose: Purpose) -> AsyncIterator[None]:
        """Holds the lock, and brings `estate` up to date with what the previous holder did."""
        estate, timeouts = self.estate, self.latest.spec.timeouts
        home = home_of(estate.holdings, estate.locks, estate.scopes)
        spec = tagged(self.record.wish).model_copy(update={"timeouts": timeouts})
        lock = Lock(estate.clouds[home.backend], home, estate.stamp, spec, purpose)
        try:
            broken = await self._acquire(lock, purpose)
            async with heartbeat(timeouts.takeover, lambda _: self.fence()):
                await self._catch_up(purpose, broken)
                yield
        except BaseException:
            with suppress(FleetError):
                await lock.release()
            raise
        finally:
            self.lock = None
        try:
            await lock.release()
        except FleetError as error:
            message = f"The lock on {estate.stamp.fleet} could not be removed. {error}"
            if purpose in ("destroy", "cleanup"):
                raise FleetError(f"{message}\nRun the command again to finish.") from None
            self.reporter.warn(f"{message}\nThe next command that needs it waits {timeouts.takeover:g} s.")

    async def _acquire(self, lock: Lock, purpose: Purpose) -> Fixture | None:
        try:
            broken = await lock.acquire(self.reporter)
        except CloudError as error:
            message = f"Could not lock {self.estate.stamp.fleet}. {error}"
            # A full quota of firewalls must not keep machines billing. The gate still looks for work.
            if purpose not in ("destroy", "cleanup"):
                raise FleetError(f"{message}\nNothing was changed.") from None
            self.reporter.warn(f"{message}\nGoing on without the lock.")
            return None
        self.lock, self.late_call_possible = lock, bool(broken and broken.holder and broken.holder.retiring)
        return broken

    async def _catch_up(self, purpose: Purpose, broken: Fixture | None) -> None:
        estate = self.estate
        had_home, was_unlisted = bool(home_anchor(estate.holdings)), estate.unlisted
        if broken:
            await self._await_launches()
            estate.distrust_lists()
        await estate.look(everywhere=True)
        is_destroy = purpose in ("destroy", "cleanup")
        # A destroy waits out that doubt later, once it has ended the machines that it can see.
        if (broken and not is_destroy) or estate.unlisted - was_unlisted:
            self.reporter.status("waiting for the cloud to list the whole fleet")
            await estate.look_until_settled()
        async for number in rounds(estate.settle):
            if number:
                await estate.look(everywhere=True)
            if not lacks_a_launch(estate.holdings, estate.machines.values(), time.time(), estate.settle):
                break
        anchor = home_anchor(estate.holdings)
        if anchor and broken and any(stamp.id == broken.stamp.id for stamp in estate.strangers.values()):
            # An adoption moves the anchor last, so it was cut short, and the machines are still this fleet's.
            estate.ids.add(broken.stamp.id)
            await estate.look(everywhere=True)
            await estate.restamp(anchor.stamp)
        if had_home and not anchor and not is_destroy:
            fate = f"taken over by {estate.rival.owner or 'another stack'}" if estate.rival else "destroyed"
            raise FleetError(f"{estate.stamp.fleet} has just been {fate}, so nothing was changed.")

    async def _await_launches(self) -> None:
        """A request that the previous holder sent may still be making machines."""
        estate, fleet = self.estate, self.estate.stamp.fleet
        async for _ in rounds(self.latest.spec.timeouts.ready):
            # Without an answer, the wait for the lists to settle has to do.
            running, _ = await each(
                estate.scopes,
                lambda scope: in_thread(estate.clouds[scope.backend].is_launching, fleet, scope.regions),
            )
            if not any(running.values()):
                return
            self.reporter.status("waiting for a launch that the previous holder of the lock began")
        raise FleetError(f"The cloud is still launching machines for {fleet}. Run this again later.")
