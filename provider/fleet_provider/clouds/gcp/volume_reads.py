"""Finds Compute Engine disks and their snapshots."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from fleet_provider.clouds.gcp import volume_labels
from fleet_provider.clouds.gcp.api import Api, each, time_of
from fleet_provider.clouds.gcp.paths import NAME, PROJECT, name_of, part_of, path_of, region_of
from fleet_provider.clouds.gcp.tags import FLEET_NAME
from fleet_provider.clouds.volume_rules import require_known_format
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import digest
from fleet_provider.model.volumes import Attachment, Disk, FinalSnapshot, Snapshot

if TYPE_CHECKING:
    from google.cloud import compute_v1

_DISK = re.compile(rf"projects/(?P<project>{PROJECT})/zones/(?P<zone>{NAME})/disks/(?P<disk>{NAME})")
_SNAPSHOT = re.compile(rf"((projects/(?P<project>{PROJECT})/)?global/snapshots/)?(?P<snapshot>{NAME})")
_STATES: dict[str, Literal["ready", "deleting", "failed"]] = {
    "READY": "ready",
    "DELETING": "deleting",
    "FAILED": "failed",
    "UNAVAILABLE": "failed",
}
_SNAPSHOT_STATES: dict[str, Literal["ready", "failed"]] = {
    "READY": "ready",
    "FAILED": "failed",
    "DELETING": "failed",
}


def address(path: str) -> dict[str, str]:
    """Returns the fields by which a request names the disk, or none if it is no disk's path."""
    return match.groupdict() if (match := _DISK.fullmatch(path)) else {}


def serial_of(path: str) -> str:
    """Returns the device name that we attach it under. Its own name could be that of another device."""
    return f"pf-{digest(path)}"


def find(api: Api, references: Sequence[str], regions: Sequence[str]) -> dict[str, Disk]:
    def one(reference: str) -> Disk | None:
        if re.fullmatch(NAME, reference):
            return _named(api, reference, regions)
        return read(api, path_of(reference))

    found = zip(references, each(one, references), strict=True)
    return {reference: disk for reference, disk in found if disk}


def read(api: Api, path: str) -> Disk | None:
    if not (fields := address(path)):
        return None
    try:
        found = api.find("Disks.get", **fields)
    except CloudError as error:
        if "Unknown zone" not in error.message:
            raise
        return None
    return None if found is None else known(found)


def list_ours(api: Api, name: str | None) -> tuple[Disk, ...]:
    if name is not None and not FLEET_NAME.fullmatch(name):
        return ()
    marked = f'labels.{volume_labels.NAME} = "{name}"' if name else f"labels.{volume_labels.NAME}:*"
    listed = map(known if name else _disk, _zonal(api, marked))
    return tuple(disk for disk in listed if disk.ownership)


def known(found: "compute_v1.Disk") -> Disk:
    require_known_format(found.labels.get(volume_labels.FORMAT, ""), path_of(found.self_link))
    return _disk(found)


def find_snapshot(api: Api, reference: str) -> Snapshot | None:
    if not (match := _SNAPSHOT.fullmatch(path_of(reference))):
        return None
    if (found := api.find("Snapshots.get", **match.groupdict())) is None:
        return None
    return Snapshot(
        path_of(found.self_link), found.disk_size_gb, _SNAPSHOT_STATES.get(found.status, "pending")
    )


def final_snapshots(api: Api) -> tuple[FinalSnapshot, ...]:
    snapshots = []
    for found in api.items("Snapshots.list", filter=f"labels.{volume_labels.NAME}:*"):
        if ownership := volume_labels.ownership_in(found.labels, path_of(found.source_disk)):
            place = (path_of(found.self_link), region_of(part_of(found.source_disk, "zones") or ""))
            made = time_of(found.creation_timestamp)
            snapshots.append(FinalSnapshot("gcp", *place, found.disk_size_gb, ownership, made))
    return tuple(snapshots)


def _named(api: Api, name: str, regions: Sequence[str]) -> Disk | None:
    here = [found for found in _zonal(api, f'name = "{name}"') if region_of(name_of(found.zone)) in regions]
    if len(here) > 1:
        paths = ", ".join(sorted(path_of(found.self_link) for found in here))
        raise CloudError("request", "AmbiguousDisk", f"Several disks are named {name}. Give one of {paths}.")
    return known(here[0]) if here else None


def _zonal(api: Api, matching: str) -> list["compute_v1.Disk"]:
    return [
        found for found in api.everywhere("Disks.aggregated_list", "disks", filter=matching) if found.zone
    ]


def _disk(found: "compute_v1.Disk") -> Disk:
    path, zone = path_of(found.self_link), name_of(found.zone)
    ownership = volume_labels.ownership_in(found.labels, path)
    has_source = any(
        (
            found.source_snapshot,
            found.source_instant_snapshot,
            found.source_disk,
            found.source_image,
            found.source_storage_object,
        )
    )
    return Disk(
        backend="gcp",
        id=path,
        region=region_of(zone),
        zone=zone,
        type=name_of(found.type_),
        size_gb=found.size_gb,
        state=_STATES.get(found.status, "creating"),
        serial=serial_of(path),
        attachments=tuple(Attachment(_machine_id(user, path), "attached") for user in found.users),
        ownership=ownership,
        is_blank=bool(ownership) and not has_source and found.labels.get(volume_labels.BLANK) == "true",
        iops=found.provisioned_iops or None,
        throughput=found.provisioned_throughput or None,
        tags=volume_labels.users_in(found.labels),
        created_at=time_of(found.creation_timestamp),
    )


def _machine_id(user: str, disk: str) -> str:
    """A VM of another project keeps its path, so that it is not taken for ours of the same name."""
    return name_of(user) if part_of(user, "projects") == part_of(disk, "projects") else path_of(user)
