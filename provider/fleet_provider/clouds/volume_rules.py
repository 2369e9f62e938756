"""The checks on volumes that are the same on every cloud."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fleet_provider.errors import FleetError
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import MARK_FORMAT, Ownership
from fleet_provider.model.resources import Machine
from fleet_provider.model.volumes import Disk, DiskRequest, Snapshot


@dataclass(frozen=True)
class TypeLimits:
    """The least and the most that a type of volume takes. None means that the speed cannot be chosen."""

    size_gb: tuple[int, int]
    iops: tuple[int, int] | None = None
    throughput: tuple[int, int] | None = None
    iops_per_gb: int | None = None
    needs_iops: bool = False


def limit_faults(request: DiskRequest, types: Mapping[str, TypeLimits]) -> Iterator[str]:
    if (limits := types.get(request.type)) is None:
        yield f"There is no volume type {request.type!r}. Use one of {', '.join(types)}."
        return
    kind = f"A volume of type {request.type}"
    for field, unit, wanted, allowed in (
        ("size", "GB", request.size_gb, limits.size_gb),
        ("iops", "IOPS", request.iops, limits.iops),
        ("throughput", "MiB/s", request.throughput, limits.throughput),
    ):
        if wanted is None:
            continue
        if allowed is None:
            yield f"{kind} takes no `{field}`. Leave it out, or choose another type."
        elif not allowed[0] <= wanted <= allowed[1]:
            yield f"{kind} has {allowed[0]:,} to {allowed[1]:,} {unit}, and `{field}` asks for {wanted:,}."
    if limits.needs_iops and request.iops is None:
        yield f"{kind} needs `iops`."
    if limits.iops and limits.iops_per_gb and request.iops:
        most = max(limits.iops[0], limits.iops_per_gb * request.size_gb)
        if most < request.iops <= limits.iops[1]:
            yield f"{kind} has at most {most:,} IOPS at this size. Lower `iops`, or raise `size`."


def snapshot_faults(request: DiskRequest, snapshot: Snapshot | None, place: str) -> Iterator[str]:
    if snapshot is None:
        yield f"There is no snapshot {request.snapshot} in {place}."
        return
    if snapshot.state == "pending":
        yield f"Snapshot {snapshot.id} is not finished. Try again when it is."
    elif snapshot.state == "failed":
        yield f"Snapshot {snapshot.id} cannot be restored as it is. See its state in the cloud's console."
    if snapshot.size_gb > request.size_gb:
        yield f"Snapshot {snapshot.id} needs {snapshot.size_gb:,} GB. Raise `size` to that or more."


def require_known_format(version: str, volume: str) -> None:
    if version.isascii() and version.isdecimal() and int(version) > MARK_FORMAT:
        raise FleetError(
            f"Volume {volume} is marked in format {version}, and this version of pulumi-fleet knows "
            f"format {MARK_FORMAT}. Upgrade pulumi-fleet."
        )


def require_readable(ownership: Ownership) -> None:
    """Refuses marks that could not be read back, as the volume would be lost to every search."""
    if not re.fullmatch(r"[a-z][a-z0-9-]{1,40}", ownership.fleet):
        why = f"The volume name {ownership.fleet!r} must be 2 to 41 lower-case letters, digits and `-`."
        raise CloudError("request", "InvalidName", f"{why} Start it with a letter.")


def require_same_create(seen: Disk, current: Disk) -> None:
    """Refuses a volume that no `Volume` made, or that another run has taken over since it was seen."""
    if not (seen.ownership and current.ownership and seen.ownership.id == current.ownership.id):
        why = f"{seen.id} was not made by this `Volume`, or now belongs to another, so it was left alone."
        raise CloudError("conflict", "ForeignVolume", why)


def require_free(disk: Disk, machine: Machine | None = None) -> None:
    """Refuses a volume that is attached, unless only to `machine`. Some types would take a second writer."""
    others = [
        attachment.machine_id
        for attachment in disk.attachments
        if machine is None or attachment.machine_id != machine.id or attachment.state == "detaching"
    ]
    if others:
        raise CloudError("in-use", "VolumeInUse", f"{disk.id} is attached to {', '.join(others)}.")


def require_same_zone(disk: Disk, machine: Machine) -> None:
    if disk.zone != machine.zone:
        why = f"{disk.id} is in {disk.zone}, and {machine.id} is in {machine.zone}. They must share a zone."
        raise CloudError("request", "ZoneMismatch", why)


def attached_by_others(disk: Disk, machine: Machine) -> CloudError:
    why = (
        f"{disk.id} is attached to {machine.id} already, but not by pulumi-fleet: it is under another name, "
        "or would be deleted with the machine. Detach it, and try again."
    )
    return CloudError("conflict", "ForeignAttachment", why)
