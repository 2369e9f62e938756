"""Which marked resources no stack accounts for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from fleet_provider.errors import FleetError
from fleet_provider.model.identity import Progress, Stamp
from fleet_provider.model.resources import Holdings
from fleet_provider.model.wording import some

EVERY_STACK = "*"
SELF_MANAGED = "organization"
"""The organization of every stack outside Pulumi Cloud."""

Status = Literal[
    "finished",
    "unfinished",
    "creating",  # Its run showed a sign of life just now.
    "unknown",  # It may be in a stack that could not be read, or that is not listed to us.
]


@dataclass(frozen=True)
class Census:
    """What Pulumi's backend says exists."""

    stacks: Mapping[str, str]
    """The name of the stack that has each fleet, by the fleet's id."""
    unread: Mapping[str, str] = field(default_factory=dict)
    """Why, by stack. `EVERY_STACK` if they could not even be listed."""
    listed: Collection[str] = ()
    """Each stack, as organization/project/stack, of a backend that lists only those that we may read."""
    complete: Collection[str] = (SELF_MANAGED,)
    """The organizations of which we see every stack."""

    def may_hide(self, stamp: Stamp) -> bool:
        # Without its anchor, a GCP fleet has only a label for its owner, which cannot be taken apart.
        parts = stamp.owner.split("/")
        organization = parts[0] if len(parts) >= 4 else SELF_MANAGED
        if organization not in self.complete and "/".join(parts[:3]) not in self.listed:
            return True
        return any(
            name == EVERY_STACK or len(parts) < 4 or name.rpartition("/")[2] == parts[2]
            for name in self.unread
        )


@dataclass(frozen=True)
class Orphan:
    stamp: Stamp
    holdings: Holdings
    status: Status

    @property
    def since(self) -> datetime | None:
        """The earliest time that the cloud still knows of."""
        times = [machine.launched_at for machine in self.holdings.alive]
        times += [fixture.created_at for fixture in self.holdings.fixtures]
        times += [
            datetime.fromtimestamp(one.beat, UTC) for one in signs(self.holdings) if 0 < one.beat < 2**35
        ]
        return min(filter(None, times), default=None)


def signs(held: Holdings) -> set[Progress]:
    return {anchor.progress for anchor in held.anchors if anchor.progress}


def orphans_in(seen: Holdings, census: Census, now: float, silence: float) -> list[Orphan]:
    def status(stamp: Stamp) -> Status:
        found = signs(seen.of(stamp.id))
        is_finished = any(one.finished for one in found) or not found
        if not is_finished and any(now - one.beat < silence for one in found):
            return "creating"
        if census.may_hide(stamp):
            return "unknown"
        return "finished" if is_finished else "unfinished"

    stamps = sorted(seen.stamps, key=lambda stamp: (stamp.fleet, stamp.id))
    return [Orphan(one, seen.of(one.id), status(one)) for one in stamps if one.id not in census.stacks]


def named(name: str, orphans: list[Orphan], seen: Holdings, census: Census) -> Orphan:
    """By a fleet's name or its id."""
    found = [one for one in orphans if name in (one.stamp.fleet, one.stamp.id)]
    if len(found) > 1:
        raise FleetError(
            f"Several orphans are named {name}. Give an id: {some(one.stamp.id for one in found)}."
        )
    if found:
        return found[0]
    for stamp in seen.stamps:
        if name in (stamp.fleet, stamp.id):
            raise FleetError(in_a_stack(stamp, census))
    known = some(one.stamp.fleet for one in orphans) or "none"
    raise FleetError(f"There is no orphan named {name}. The orphans: {known}.")


def in_a_stack(stamp: Stamp, census: Census) -> str:
    return (
        f"{stamp.fleet} is no orphan: the stack {census.stacks[stamp.id]} has it. Use `pulumi destroy` there."
    )
