"""The lock that lets one writer at a time change a cloud fleet.

It is a cloud resource with a unique name. It is renewed and released by the id that the cloud gave it, so a
writer that has lost it finds out at its next renewal, and can never remove its successor's.
"""

import secrets
import threading
import time
from dataclasses import replace
from typing import Literal

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.errors import FleetError, LockLost
from fleet_provider.lifecycle.concurrency import in_thread, rounds
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store.journal import who
from fleet_provider.model.identity import Holder, Ownership
from fleet_provider.model.resources import SupportResource
from fleet_provider.planning.lock_rules import Home
from fleet_provider.spec import CloudSpec

Purpose = Literal["update", "grow", "adopt", "start", "stop", "reboot", "remove", "destroy", "cleanup"]


class Lock:
    def __init__(
        self, cloud: Cloud, home: Home, ownership: Ownership, spec: CloudSpec, purpose: Purpose
    ) -> None:
        self._cloud, self._home, self._ownership, self._spec = cloud, home, ownership, spec
        self._holder = Holder("", who()[:80], purpose, 0)
        self._held: SupportResource | None = None
        self._renewal = threading.Lock()
        self._renewed_at = 0.0
        self.retiring = False
        """The next renewal tells this to whoever may break the lock."""

    @property
    def id(self) -> str | None:
        return self._held.id if self._held else None

    async def acquire(self, reporter: Reporter) -> SupportResource | None:
        """Waits for the lock. Returns the lock that it broke, whose holder may have left work half done."""
        timeouts, name = self._spec.timeouts, self._ownership.fleet
        self._holder = replace(self._holder, token=secrets.token_hex(8))
        limit = timeouts.takeover + timeouts.ready + timeouts.setup
        rival = broken = None
        unchanged_since = 0.0
        async for _ in rounds(limit, longest_pause=min(5.0, timeouts.takeover / 2)):
            found = await in_thread(self._take)
            is_stale = rival is not None and time.monotonic() - unchanged_since >= timeouts.takeover / 2
            if self._held:
                # A lock that was stale and has gone was probably broken by another waiter.
                return broken or (rival if is_stale else None)
            if found is None:
                continue
            if not rival or rival.id != found.id:
                reporter.warn(f"Waiting for {_holder_of(found)}, which holds the lock on {name}.")
            if found != rival:
                # Only our own clock counts, as the holder's may be wrong.
                rival, unchanged_since = found, time.monotonic()
            if self._overrules(found) or time.monotonic() - unchanged_since >= timeouts.takeover:
                why = "a destroy goes first" if self._overrules(found) else "it has stopped responding"
                reporter.warn(f"Taking the lock on {name} from {_holder_of(found)}, because {why}.")
                await in_thread(self._cloud.remove, found)
                broken = found
                # At once, or a newcomer could take it and not know of the break.
                await in_thread(self._take)
                if self._held:
                    return broken
        raise FleetError(
            f"{name} is still locked by {_holder_of(rival)} after {limit:g} s. "
            "Run this again once that has ended."
        )

    def renew(self, max_age: float = 0) -> None:
        """Raises LockLost if the lock was broken. A renewal that began within `max_age` seconds will do."""
        # By the wall clock, which also runs while a laptop sleeps.
        oldest = time.time() - max_age
        if self._held and max_age and self._renewed_at >= oldest:
            return
        with self._renewal:
            if self._held and (self._renewed_at < oldest or self._renewed_at > time.time()):
                began = time.time()
                if self._cloud.renew_lock(self._held, self._with_new_beat()):
                    self._renewed_at = began
                else:
                    self._held = None
            self.require()

    def require(self) -> None:
        """Raises LockLost if a renewal has found the lock broken. It makes no call."""
        if not self._held:
            raise LockLost(
                f"Another command took the lock on {self._ownership.fleet}, to destroy it or because this "
                "one had stopped responding. See `pulumi-fleet status`, and run this again if need be."
            )

    async def release(self) -> None:
        if held := self._held:
            await in_thread(self._cloud.remove, held)
            self._held = None

    def _take(self) -> SupportResource | None:
        """Keeps the lock here, in the thread, so that a caller that is cancelled still releases it."""
        home, holder = self._home, self._with_new_beat()
        found = self._cloud.take_lock(self._ownership, holder, self._spec, home.region, home.network)
        if found and found.holder and found.holder.token == holder.token:
            self._held = found
        return found

    def _with_new_beat(self) -> Holder:
        beat = max(int(time.time()), self._holder.beat + 1)
        self._holder = replace(self._holder, beat=beat, retiring=self.retiring)
        return self._holder

    def _overrules(self, lock: SupportResource) -> bool:
        """Whether we break this lock at once. A destroy does so to any writer of its fleet but a destroy."""
        is_rival_destroy = lock.holder is not None and lock.holder.doing == "destroy"
        return (
            self._holder.doing == "destroy"
            and lock.ownership.id == self._ownership.id
            and not is_rival_destroy
        )


def _holder_of(lock: SupportResource | None) -> str:
    holder = lock.holder if lock else None
    return f"the {holder.doing} by {holder.who}" if holder else "another command"
