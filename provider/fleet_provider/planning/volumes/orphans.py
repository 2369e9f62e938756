"""Finds the volumes that carry our tags and that no stack lists, and says which of them may be deleted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fleet_provider.errors import FleetError
from fleet_provider.model.identity import Ownership
from fleet_provider.model.volumes import Disk
from fleet_provider.model.wording import some
from fleet_provider.planning.orphans import EVERY_STACK, Census
from fleet_provider.planning.volumes.references import names_volume


@dataclass(frozen=True)
class OrphanVolume:
    disk: Disk
    ownership: Ownership
    status: Literal["unused", "in-use", "unknown"]
    """`unknown` if it may be in a stack that could not be read."""


def orphan_volumes(disks: Iterable[Disk], census: Census) -> list[OrphanVolume]:
    found = []
    for disk in disks:
        if not disk.ownership or disk.state == "deleting" or _entry_for(disk, census.volumes):
            continue
        is_used = disk.attachments or _entry_for(disk, census.mounts)
        is_hidden = census.may_hide(disk.ownership)
        found.append(
            OrphanVolume(disk, disk.ownership, "unknown" if is_hidden else "in-use" if is_used else "unused")
        )
    return sorted(found, key=lambda orphan: (orphan.ownership.fleet, orphan.disk.id))


def has_name(disk: Disk, name: str) -> bool:
    return names_volume(name, disk.id) or (disk.ownership is not None and disk.ownership.fleet == name)


def named_volume(name: str, disks: Sequence[Disk], census: Census) -> Disk:
    """Returns the volume with this name or id, or raises an error that says why there is none."""
    found = [disk for disk in disks if has_name(disk, name)]
    if len(found) > 1:
        raise FleetError(f"Several volumes are named {name}. Give an id: {some(disk.id for disk in found)}.")
    if not found:
        known = some(orphan.ownership.fleet for orphan in orphan_volumes(disks, census)) or "none"
        raise FleetError(f"No volume that a `Volume` made is named {name}. Those in no stack are: {known}.")
    return found[0]


def require_deletable(disk: Disk, census: Census, *, force: bool) -> None:
    """Raises unless the volume is known to be in no stack and no fleet. `force` passes only a doubt."""
    assert disk.ownership
    name, override = disk.ownership.fleet, "Nothing was deleted. To go ahead regardless, add --force."
    if stack := _entry_for(disk, census.volumes):
        raise FleetError(
            f"The stack {stack} lists {name}. To delete it, take it out of that stack's program."
        )
    if fleet := _entry_for(disk, census.mounts):
        raise FleetError(f"The fleet {fleet} mounts {name}. Take it out of that fleet's `mounts` first.")
    if disk.attachments:
        machines = some(attachment.machine_id for attachment in disk.attachments)
        raise FleetError(f"{name} is attached to {machines}. Detach it, or end that machine, first.")
    if disk.state == "creating":
        raise FleetError(f"{name} is still being created. Let its `pulumi up` finish.")
    if force:
        return
    # Any stack may mount a volume by its id, so it is not enough to have read its owner's.
    if unread := [*census.unread, *census.unread_mounts]:
        which = "The stacks" if EVERY_STACK in unread else f"The stack {some(unread)}"
        raise FleetError(f"{which} could not be read, and may list or mount {name}. {override}")
    if census.may_hide(disk.ownership):
        raise FleetError(f"{name} may be in a stack that you cannot see. {override}")
    if disk.ownership.protected:
        raise FleetError(f"{disk.ownership.owner} gave {name} the option `protect`. {override}")


def _entry_for(disk: Disk, by_reference: Mapping[str, str]) -> str | None:
    return next(
        (entry for reference, entry in by_reference.items() if names_volume(reference, disk.id)), None
    )
