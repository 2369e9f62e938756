"""Finds EBS volumes and their snapshots."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from fleet_provider.clouds.aws import tags, volume_tags
from fleet_provider.clouds.aws.api import Action, Api, Record, each, filters
from fleet_provider.clouds.backoff import with_backoff
from fleet_provider.clouds.threads import batches
from fleet_provider.model.backends import backend_of_volume
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.volumes import Attachment, Disk, FinalSnapshot, Snapshot

NOT_FOUND, NO_SNAPSHOT = "InvalidVolume.NotFound", "InvalidSnapshot.NotFound"
_IDS_PER_CALL = 200  # The most values that a filter takes.
_SNAPSHOT_ID = re.compile(r"snap-([0-9a-f]{8}|[0-9a-f]{17})")
_STATES: dict[str, Literal["ready", "deleting", "failed"]] = {
    "available": "ready",
    "in-use": "ready",
    "deleting": "deleting",
    "error": "failed",
}
_ATTACHMENTS: dict[str, Literal["attaching", "detaching"]] = {
    "attaching": "attaching",
    "detaching": "detaching",
    "busy": "detaching",  # A detach is waiting for the machine to unmount it.
}
_SNAPSHOT_STATES: dict[str, Literal["ready", "failed"]] = {
    "completed": "ready",
    "error": "failed",
    "recoverable": "failed",  # It is in the Recycle Bin.
}


def find(
    api: Api, references: Sequence[str], regions: Sequence[str], made: Mapping[str, str]
) -> dict[str, Disk]:
    """`made` has the region of each new volume. In any other, "not found" would be taken for lag."""
    valid = [reference for reference in references if backend_of_volume(reference) == "aws"]
    named = {arn: arn.split(":")[3] for arn in valid if arn.startswith("arn:")}
    named |= {name: made[name] for name in valid if name in made}
    found: dict[str, Disk] = {}
    unanswered: dict[str, CloudError] = {}
    for region in dict.fromkeys([*regions, *named.values()]):
        wanted = [
            reference
            for reference in valid
            if reference not in found
            and (named[reference] == region if reference in named else region in regions)
        ]
        ids = {reference: reference.rpartition("/")[2] for reference in wanted}
        try:
            here = _in_region(api, region, sorted(set(ids.values())))
        except CloudError as error:
            if error.kind not in ("permission", "region"):
                raise
            unanswered = dict.fromkeys(wanted, error) | unanswered
        else:
            found |= {reference: here[name] for reference, name in ids.items() if name in here}
    # A volume that may be in a barred region is not known to be gone.
    if doubt := next((error for reference, error in unanswered.items() if reference not in found), None):
        raise doubt
    return found


def list_ours(api: Api, region: str, name: str | None) -> list[Disk]:
    listed = _listed(api, region, volume_tags.name_filters(name))
    for volume in listed if name else ():
        volume_tags.check_format(volume)
    return [found for volume in listed if (found := disk(volume, region)).ownership]


def peek(api: Api, region: str, volume_id: str) -> Record | None:
    """Reads one volume without retries. Returns None if it is gone."""
    volume = _one(api, region, "ec2:DescribeVolumes", "Volumes", NOT_FOUND, VolumeIds=[volume_id])
    if volume is None or volume["State"] == "deleted":
        return None
    volume_tags.check_format(volume)
    return volume


def disk(volume: Record, region: str) -> Disk:
    values, origin = tags.read(volume), volume_tags.origin_of(volume)
    ownership, is_empty = volume_tags.ownership_of(volume, origin), origin == volume_tags.EMPTY
    return Disk(
        backend="aws",
        id=volume["VolumeId"],
        region=region,
        zone=volume["AvailabilityZone"],
        type=volume["VolumeType"],
        size_gb=volume["Size"],
        state=_STATES.get(volume["State"], "creating"),
        serial=volume["VolumeId"].replace("-", ""),
        attachments=tuple(
            Attachment(_holder(attachment), _ATTACHMENTS.get(attachment["State"], "attached"))
            for attachment in attachments(volume)
        ),
        ownership=ownership,
        is_blank=bool(ownership) and is_empty and values.get(volume_tags.BLANK) == "true",
        iops=volume.get("Iops"),
        throughput=volume.get("Throughput"),
        tags=volume_tags.users_in(values),
        created_at=volume.get("CreateTime"),
    )


def attachments(volume: Record) -> list[Record]:
    return [found for found in volume.get("Attachments", []) if found["State"] != "detached"]


def find_snapshot(api: Api, reference: str, region: str) -> Snapshot | None:
    if not _SNAPSHOT_ID.fullmatch(reference):
        return None
    found = with_backoff(
        lambda: _one(api, region, "ec2:DescribeSnapshots", "Snapshots", NO_SNAPSHOT, SnapshotIds=[reference])
    )
    return snapshot(found) if found else None


def snapshot(description: Record) -> Snapshot:
    state: Literal["pending", "ready", "failed"] = _SNAPSHOT_STATES.get(description["State"], "pending")
    if description.get("StorageTier") == "archive":
        state = "failed"  # No volume can be made of it until it is restored.
    return Snapshot(description["SnapshotId"], description["VolumeSize"], state)


def final_snapshots(api: Api, region: str) -> list[FinalSnapshot]:
    ours = {"OwnerIds": ["self"], "Filters": filters({"tag-key": volume_tags.ATTEMPT})}
    return [
        FinalSnapshot("aws", found["SnapshotId"], region, found["VolumeSize"], ownership, found["StartTime"])
        for found in api.pages(region, "ec2:DescribeSnapshots", "Snapshots", MaxResults=500, **ours)
        if (ownership := volume_tags.ownership_of(found, found["VolumeId"]))
    ]


def _holder(attachment: Record) -> str:
    """A volume that one of AWS's own services holds names no instance."""
    return str(attachment.get("InstanceId") or attachment.get("AssociatedResource") or "a service of AWS")


def _in_region(api: Api, region: str, ids: list[str]) -> dict[str, Disk]:
    chunks = batches(ids, _IDS_PER_CALL) if len(ids) > 1 else ()
    listed = [volume for chunk in chunks for volume in _listed(api, region, filters({"volume-id": chunk}))]
    for volume in listed:
        volume_tags.check_format(volume)
    # Only a call by id tells a volume that is gone from one that is too new to be listed.
    missing = set(ids) - {volume["VolumeId"] for volume in listed}
    listed += filter(None, each(lambda name: with_backoff(lambda: peek(api, region, name)), missing))
    return {volume["VolumeId"]: disk(volume, region) for volume in listed}


def _listed(api: Api, region: str, matching: list[Record]) -> list[Record]:
    listed = api.pages(region, "ec2:DescribeVolumes", "Volumes", Filters=matching, MaxResults=500)
    return list({volume["VolumeId"]: volume for volume in listed if volume["State"] != "deleted"}.values())


def _one(api: Api, region: str, action: Action, key: str, not_found: str, **ids: list[str]) -> Record | None:
    try:
        return next(iter(api.attempt_pages(region, action, key, **ids)), None)
    except CloudError as error:
        if error.code != not_found or error.kind == "transient":
            raise
        return None
