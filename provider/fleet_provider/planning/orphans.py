"""Finds orphans: resources that carry a fleet's tags, but that no stack has in its state."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from fleet_provider.errors import FleetError
from fleet_provider.model.identity import Ownership, Progress
from fleet_provider.model.resources import CloudResources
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
    """The stacks and fleets that Pulumi's backend knows of."""

    stacks: Mapping[str, str]
    """The name of the stack that has each fleet, by the fleet's id."""
    unread: Mapping[str, str] = field(default_factory=dict)
    """Why each unread stack could not be read. The key is `EVERY_STACK` if listing them failed."""
    listed: Collection[str] = ()
    """The stacks, as organization/project/stack, where the backend lists only those that we may read."""
    complete: Collection[str] = (SELF_MANAGED,)
    """The organizations of which we see every stack."""
    volumes: Mapping[str, str] = field(default_factory=dict)
    """The name of a stack that lists each volume, as a resource of any provider, by the volume's id."""
    mounts: Mapping[str, str] = field(default_factory=dict)
    """A fleet that mounts each volume, as STACK/RESOURCE, by the volume's id."""
    unread_mounts: Collection[str] = ()
    """The stacks in which a fleet's `mounts` are secret, and could not be decrypted."""

    def may_hide(self, ownership: Ownership) -> bool:
        # Without its anchor, a GCP fleet names its owner only in a label, which cannot be split into parts.
        parts = ownership.owner.split("/")
        organization = parts[0] if len(parts) >= 4 else SELF_MANAGED
        if organization not in self.complete and "/".join(parts[:3]) not in self.listed:
            return True
        return any(
            name == EVERY_STACK or len(parts) < 4 or name.rpartition("/")[2] == parts[2]
            for name in self.unread
        )


@dataclass(frozen=True)
class Orphan:
    ownership: Ownership
    resources: CloudResources
    status: Status

    @property
    def since(self) -> datetime | None:
        """The earliest time at which the cloud shows that it existed."""
        times = [machine.launched_at for machine in self.resources.alive]
        times += [resource.created_at for resource in self.resources.support_resources]
        times += [
            datetime.fromtimestamp(progress.beat, UTC)
            for progress in signs(self.resources)
            if 0 < progress.beat < 2**35
        ]
        return min(filter(None, times), default=None)


def signs(held: CloudResources) -> set[Progress]:
    return {anchor.progress for anchor in held.anchors if anchor.progress}


def orphans_in(seen: CloudResources, census: Census, now: float, silence: float) -> list[Orphan]:
    def status(ownership: Ownership) -> Status:
        found = signs(seen.of(ownership.id))
        is_finished = any(progress.finished for progress in found) or not found
        if not is_finished and any(now - progress.beat < silence for progress in found):
            return "creating"
        if census.may_hide(ownership):
            return "unknown"
        return "finished" if is_finished else "unfinished"

    ownerships = sorted(seen.ownerships, key=lambda ownership: (ownership.fleet, ownership.id))
    return [
        Orphan(ownership, seen.of(ownership.id), status(ownership))
        for ownership in ownerships
        if ownership.id not in census.stacks
    ]


def named(name: str, orphans: list[Orphan], seen: CloudResources, census: Census) -> Orphan:
    """Returns the orphan with this fleet name or id, or raises an error that says why there is none."""
    found = [orphan for orphan in orphans if name in (orphan.ownership.fleet, orphan.ownership.id)]
    if len(found) > 1:
        raise FleetError(
            f"Several orphans are named {name}. Give an id: {some(orphan.ownership.id for orphan in found)}."
        )
    if found:
        return found[0]
    for ownership in seen.ownerships:
        if name in (ownership.fleet, ownership.id):
            raise FleetError(in_a_stack(ownership, census))
    known = some(orphan.ownership.fleet for orphan in orphans) or "none"
    raise FleetError(f"There is no orphan named {name}. The orphans are: {known}.")


def in_a_stack(ownership: Ownership, census: Census) -> str:
    stack = census.stacks[ownership.id]
    return f"{ownership.fleet} is not an orphan: the stack {stack} has it. Use `pulumi destroy` there."
