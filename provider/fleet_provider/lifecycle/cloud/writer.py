"""A command that changes a cloud fleet. It takes the fleet's lock, and only then lists and decides."""

import os
import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.errors import FleetError, LockLost
from fleet_provider.lifecycle.cloud.lock import Lock, Purpose
from fleet_provider.lifecycle.cloud.tracker import ResourceTracker, by_backend
from fleet_provider.lifecycle.concurrency import each, heartbeat, in_thread, rounds
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store.journal import who
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Holder, digest
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.resources import CloudResources, Machine, SupportResource
from fleet_provider.planning.lock_rules import home_anchor, home_of, lacks_a_launch
from fleet_provider.spec import CloudSpec, FleetSpec


def tagged(desired: DesiredFleet[CloudSpec]) -> CloudSpec:
    return desired.spec.model_copy(update={"tags": {**desired.added_tags, **desired.spec.tags}})


@dataclass
class Writer:
    record: FleetRecord[CloudSpec]
    tracker: ResourceTracker
    reporter: Reporter
    successor: DesiredFleet[FleetSpec] | None = field(default=None, kw_only=True)
    """What the program says now, if that differs from the record. Its time limits and its login are used."""
    purpose: Purpose | None = field(default=None, kw_only=True)
    """None in a create. That needs no lock, as no state has the fleet and its anchor keeps others out."""
    lock: Lock | None = field(default=None, kw_only=True)
    displaced: Holder | None = field(default=None, kw_only=True)
    """The writer whose lock we broke. If it is only frozen, it can still send one call when it wakes."""

    @property
    def latest(self) -> DesiredFleet[FleetSpec]:
        return self.successor or self.record.desired

    @property
    def is_destroy(self) -> bool:
        return self.purpose in ("destroy", "cleanup")

    @property
    def interrupts_a_destroy(self) -> bool:
        """Whether we broke the lock of a destroy that had only the firewalls and the like left to remove."""
        return self.displaced is not None and self.displaced.doing == "destroy" and not self.tracker.standing

    @property
    def closer_prefix(self) -> str:
        """The prefix of our marks on closed nodes. A rerun from the same state gets the same prefix."""
        same_run = who(), os.environ.get("PULUMI_FLEET_STATE_DIR", ""), self.record.id, self.record.revision
        is_pulumi = self.purpose in ("update", "destroy")
        return digest(*same_run)[:8] if is_pulumi else secrets.token_hex(4)

    async def fence(self) -> None:
        """Raises LockLost unless the lock is still ours. Call it just before each change."""
        await in_thread(self.fence_in_thread)

    def fence_in_thread(self, max_age: float = 0) -> None:
        try:
            if self.lock:
                self.lock.renew(max_age)
        except CloudError:
            # Trouble with the lock must not keep machines billing. The gate still looks for work.
            if not self.is_destroy:
                raise

    def fence_batch(self) -> None:
        """Checks the lock before one request of a batch. It makes no call while the lock is fresh."""
        self.fence_in_thread(self.latest.spec.timeouts.takeover / 2)

    def require_lock(self) -> None:
        """Ends a long wait once a heartbeat has found the lock broken. It makes no call."""
        if self.lock:
            self.lock.require()

    async def regain_lock(self) -> bool:
        """Returns whether another writer may have had the lock. A rollback goes on without it if it must."""
        try:
            try:
                await self.fence()
                return False
            except LockLost:
                if self.lock:
                    await self.lock.acquire(self.reporter)
        except FleetError:
            self.lock = None
        return True

    async def ask_clouds(
        self,
        machines: Sequence[Machine],
        call: Callable[[Cloud, Sequence[Machine]], Mapping[str, CloudError]],
    ) -> dict[str, FleetError]:
        """Makes the call once on each cloud, with its machines. Returns the failures by machine id."""
        parts, clouds = by_backend(CloudResources(tuple(machines))), self.tracker.clouds
        answers, failures = await each(
            parts, lambda name: in_thread(call, clouds[name], parts[name].machines)
        )
        refused = {name: why for answer in answers.values() for name, why in answer.items()}
        return refused | {
            machine.id: why for name, why in failures.items() for machine in parts[name].machines
        }

    async def is_launching(self) -> bool:
        """Whether the cloud is still working on a launch request. Without an answer, it counts as not."""
        tracker, fleet = self.tracker, self.tracker.ownership.fleet
        running, _ = await each(
            tracker.scopes,
            lambda scope: in_thread(tracker.clouds[scope.backend].is_launching, fleet, scope.regions),
        )
        return any(running.values())

    @asynccontextmanager
    async def locked(self, purpose: Purpose) -> AsyncIterator[None]:
        """Holds the lock, and brings `tracker` up to date with what the previous holder did."""
        tracker, timeouts = self.tracker, self.latest.spec.timeouts
        home = home_of(tracker.resources, tracker.locks, tracker.scopes)
        spec = tagged(self.record.desired).model_copy(update={"timeouts": timeouts})
        self.purpose = purpose
        lock = Lock(tracker.clouds[home.backend], home, tracker.ownership, spec, purpose)
        try:
            broken = await self._acquire(lock)
            async with heartbeat(timeouts.takeover, lambda _: self.fence()):
                await self._catch_up(broken)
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
            message = f"The lock on {tracker.ownership.fleet} could not be removed. {error}"
            if self.is_destroy:
                raise FleetError(f"{message}\nRun the command again to finish.") from None
            self.reporter.warn(f"{message}\nThe next command that needs it waits {timeouts.takeover:g} s.")

    async def _acquire(self, lock: Lock) -> SupportResource | None:
        try:
            broken = await lock.acquire(self.reporter)
        except CloudError as error:
            message = f"Could not lock {self.tracker.ownership.fleet}. {error}"
            # A full quota of firewalls must not keep machines billing. The gate still looks for work.
            if not self.is_destroy:
                raise FleetError(f"{message}\nNothing was changed.") from None
            self.reporter.warn(f"{message}\nGoing on without the lock.")
            return None
        self.lock, self.displaced = lock, broken.holder if broken else None
        return broken

    async def _catch_up(self, broken: SupportResource | None) -> None:
        tracker = self.tracker
        had_home, was_unlisted = bool(home_anchor(tracker.resources)), tracker.unlisted
        if broken:
            if not self.is_destroy:
                await self._await_launches()
            tracker.distrust_lists()
        await tracker.look(everywhere=True)
        # A destroy waits for all that later, once it has ended the machines that it can see.
        if (broken and not self.is_destroy) or tracker.unlisted - was_unlisted:
            self.reporter.status("waiting for the cloud to list the whole fleet")
            await tracker.look_until_settled()
        async for number in rounds(tracker.settle):
            if number:
                await tracker.look(everywhere=True)
            if not lacks_a_launch(tracker.resources, tracker.machines.values(), time.time(), tracker.settle):
                break
        anchor = home_anchor(tracker.resources)
        if (
            anchor
            and broken
            and any(ownership.id == broken.ownership.id for ownership in tracker.strangers.values())
        ):
            # An adoption moves the anchor last, so it was cut short, and the machines are still this fleet's.
            tracker.ids.add(broken.ownership.id)
            await tracker.look(everywhere=True)
            await tracker.set_ownership(anchor.ownership)
        if had_home and not anchor and not self.is_destroy:
            fate = f"taken over by {tracker.rival.owner or 'another stack'}" if tracker.rival else "destroyed"
            raise FleetError(f"{tracker.ownership.fleet} has just been {fate}, so nothing was changed.")

    async def _await_launches(self) -> None:
        """Waits for any launch request that the previous holder sent."""
        async for _ in rounds(self.latest.spec.timeouts.ready):
            if not await self.is_launching():
                return
            self.reporter.status("waiting for a launch that the previous holder of the lock began")
        raise FleetError(
            f"The cloud is still launching machines for {self.record.name}. Run this again later."
        )
