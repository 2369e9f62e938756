"""The Volumes protocol on EBS. Its methods are described there."""

from collections.abc import Mapping, Sequence

from fleet_provider.clouds import volume_rules
from fleet_provider.clouds.aws import (
    catalog,
    inventory,
    prices,
    volume_attachments,
    volume_reads,
    volume_tags,
)
from fleet_provider.clouds.aws import tags as aws_tags
from fleet_provider.clouds.aws.api import Api, Record, each, filters
from fleet_provider.clouds.aws.errors import may_have_acted
from fleet_provider.clouds.aws.volume_reads import NO_SNAPSHOT, NOT_FOUND
from fleet_provider.clouds.backoff import with_backoff
from fleet_provider.clouds.volume_rules import TypeLimits
from fleet_provider.model.capacity import MachineType
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Ownership
from fleet_provider.model.resources import Machine
from fleet_provider.model.volumes import Disk, DiskRequest, FinalSnapshot, Snapshot
from fleet_provider.model.zones import region_of

_TYPES = {
    "gp3": TypeLimits((1, 65536), (3000, 80000), (125, 2000), iops_per_gb=500),
    "gp3a": TypeLimits((1, 65536), (1000, 80000), (125, 2000)),
    "gp2": TypeLimits((1, 16384)),
    "io1": TypeLimits((4, 16384), (100, 64000), iops_per_gb=50, needs_iops=True),
    "io2": TypeLimits((4, 65536), (100, 256000), iops_per_gb=1000, needs_iops=True),
    "io2a": TypeLimits((4, 65536), (100, 256000), needs_iops=True),
    "st1": TypeLimits((125, 16384)),
    "sc1": TypeLimits((125, 16384)),
    "standard": TypeLimits((1, 1024)),
}
_IOPS_FOR_EACH_MIB = 4  # Of gp3's throughput.
_MOST_TAGS = 40  # Of EC2's 50, the rest are kept for ours.
_LOOKS_AFTER_DOUBT = 4


class AwsVolumes:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._made: dict[str, str] = {}

    def find(self, references: Sequence[str], regions: Sequence[str]) -> Mapping[str, Disk]:
        return volume_reads.find(self._api, references, regions, self._made)

    def list_ours(self, regions: Sequence[str], name: str | None) -> tuple[Disk, ...]:
        found = each(lambda region: volume_reads.list_ours(self._api, region, name), dict.fromkeys(regions))
        return tuple(disk for disks in found for disk in disks)

    def check(self, request: DiskRequest) -> tuple[str, ...]:
        faults = [*volume_rules.limit_faults(request, _TYPES), *_tag_faults(request.tags)]
        needed = (request.throughput or 0) * _IOPS_FOR_EACH_MIB
        if request.type == "gp3" and needed > (request.iops or 3000):
            faults.append(
                f"A `throughput` of {request.throughput:,} MiB/s needs `iops` of {needed:,} or more."
            )
        region = region_of(request.zone)
        if region not in (regions := catalog.regions(self._api)):
            return (*faults, f"The zone {request.zone} is in none of the regions {', '.join(regions)}.")
        if request.zone not in (zones := sorted(catalog.zone_names(self._api, region).values())):
            faults.append(f"There is no zone {request.zone}. Use one of {', '.join(zones)}.")
        if request.snapshot:
            faults += volume_rules.snapshot_faults(request, self.snapshot(request.snapshot, region), region)
        return tuple(faults)

    def monthly_price(self, disk: Disk | DiskRequest) -> float | None:
        return prices.of_volume(self._api, disk)

    def create(self, request: DiskRequest) -> Disk:
        ownership, region = request.ownership, region_of(request.zone)
        values = _all_tags(ownership, request.snapshot or volume_tags.EMPTY, request.tags)
        if not request.snapshot:
            values[volume_tags.BLANK] = "true"
        volume = self._api.call(
            region,
            "ec2:CreateVolume",
            ClientToken=f"pulumi-fleet-{ownership.id}",
            AvailabilityZone=request.zone,
            VolumeType=request.type,
            Size=request.size_gb,
            Encrypted=True,
            TagSpecifications=[{"ResourceType": "volume", "Tags": aws_tags.listed(values)}],
            **_given(Iops=request.iops, Throughput=request.throughput),
            **_given(SnapshotId=request.snapshot, KmsKeyId=request.kms_key),
        )
        self._made[volume["VolumeId"]] = region
        self._api.just_made(volume["VolumeId"], NOT_FOUND)
        return volume_reads.disk(volume, region)

    def modify(self, disk: Disk, size_gb: int, iops: int | None, throughput: int | None) -> None:
        wanted = _given(Size=size_gb, Iops=iops, Throughput=throughput)

        def attempt() -> None:
            volume = self._existing(disk)
            if all(volume.get(key) == value for key, value in wanted.items()):
                return  # AWS allows four changes a day, so none is spent on nothing.
            changes = self._api.attempt_pages(
                disk.region,
                "ec2:DescribeVolumesModifications",
                "VolumesModifications",
                Filters=filters({"volume-id": disk.id, "modification-state": ["modifying", "optimizing"]}),
            )
            if not changes:
                self._api.attempt(disk.region, "ec2:ModifyVolume", VolumeId=disk.id, **wanted)
            elif any(changes[0].get(f"Target{key}") != value for key, value in wanted.items()):
                why = (
                    f"An earlier change of {disk.id} is {changes[0].get('Progress', 0)}% done, and AWS takes "
                    "no other until it ends, which can take hours. Try again later."
                )
                raise CloudError("request", "IncorrectModificationState", why)

        try:
            with_backoff(attempt)
        except CloudError as error:
            if error.code != "IncorrectModificationState":
                raise
            with_backoff(attempt)  # It may be our own change, which was not listed yet after a lost reply.

    def retag(
        self, disk: Disk, ownership: Ownership, tags: Mapping[str, str], dropped: Sequence[str]
    ) -> None:
        volume = with_backoff(lambda: self._existing(disk))
        held = aws_tags.read(volume)
        unwanted = [key for key in aws_tags.users(dict.fromkeys(dropped, "")) if key in held]
        kept = {key: text for key, text in volume_tags.users_in(held).items() if key not in unwanted}
        values = _all_tags(ownership, volume_tags.origin_of(volume), {**kept, **tags})
        # Removing comes first, to make room under the limit of 50.
        self._untag(disk, [key for key in unwanted if key not in values])
        if changed := {key: text for key, text in values.items() if held.get(key) != text}:
            inventory.write(self._api, changed, disk.region, [disk.id])

    def mark_formatted(self, disk: Disk) -> None:
        self._untag(disk, [volume_tags.BLANK])

    def snapshot(self, reference: str, region: str) -> Snapshot | None:
        return volume_reads.find_snapshot(self._api, reference, region)

    def final_snapshot(self, disk: Disk, attempt: str) -> Snapshot:
        """CreateSnapshot takes no token, so the attempt is a tag, and each try looks for it first."""
        values = _all_tags(disk.ownership, disk.id, disk.tags) if disk.ownership else dict(disk.tags)
        values[volume_tags.ATTEMPT] = attempt
        ours = filters({"volume-id": disk.id, f"tag:{volume_tags.ATTEMPT}": attempt})
        looks_left = 0

        def take() -> Record:
            nonlocal looks_left
            found = self._api.attempt_pages(
                disk.region, "ec2:DescribeSnapshots", "Snapshots", OwnerIds=["self"], Filters=ours
            )
            if found:
                return dict(found[0])
            if looks_left:
                looks_left -= 1
                raise CloudError("transient", NO_SNAPSHOT, f"AWS lists no new snapshot of {disk.id} yet.")
            try:
                return self._api.attempt(
                    disk.region,
                    "ec2:CreateSnapshot",
                    VolumeId=disk.id,
                    Description=f"Final snapshot of {disk.id}, by pulumi-fleet",
                    TagSpecifications=[{"ResourceType": "snapshot", "Tags": aws_tags.listed(values)}],
                )
            except CloudError as error:
                looks_left = _LOOKS_AFTER_DOUBT * may_have_acted(error)
                raise

        snapshot = volume_reads.snapshot(with_backoff(take))
        self._api.just_made(snapshot.id, NO_SNAPSHOT)
        return snapshot

    def list_final_snapshots(self, regions: Sequence[str]) -> tuple[FinalSnapshot, ...]:
        found = each(lambda region: volume_reads.final_snapshots(self._api, region), dict.fromkeys(regions))
        return tuple(snapshot for snapshots in found for snapshot in snapshots)

    def delete(self, disk: Disk) -> None:
        def attempt() -> None:
            if (volume := volume_reads.peek(self._api, disk.region, disk.id)) is None:
                return
            if (current := volume_reads.disk(volume, disk.region)).state == "deleting":
                return
            volume_rules.require_same_create(disk, current)
            volume_rules.require_free(current)
            self._api.forget(disk.id)  # It has been seen, so from here on "not found" means gone.
            try:
                self._api.attempt(disk.region, "ec2:DeleteVolume", VolumeId=disk.id)
            except CloudError as error:
                if error.code in ("IncorrectState", NOT_FOUND):
                    raise CloudError("transient", error.code, error.message) from None
                raise

        with_backoff(attempt)
        self._api.forget(disk.id)

    def misfit(self, disks: Sequence[Disk | DiskRequest], machine_type: MachineType) -> str | None:
        return volume_attachments.misfit(self._api, disks, machine_type.name)

    def has_local_ssd(self, machine_type: MachineType, region: str) -> bool:
        return machine_type.name in catalog.types_with_local_disks(self._api, region)

    def attach(self, disk: Disk, machine: Machine) -> None:
        volume_attachments.attach(self._api, disk, machine)

    def detach(self, disk: Disk, machine: Machine) -> None:
        volume_attachments.detach(self._api, disk, machine)

    def _existing(self, disk: Disk) -> Record:
        if volume := volume_reads.peek(self._api, disk.region, disk.id):
            return volume
        raise CloudError("request", NOT_FOUND, f"{disk.id} no longer exists.")

    def _untag(self, disk: Disk, keys: Sequence[str]) -> None:
        if keys:  # Without any, EC2 would remove every tag.
            self._api.call(
                disk.region, "ec2:DeleteTags", Resources=[disk.id], Tags=[{"Key": k} for k in keys]
            )


def _all_tags(ownership: Ownership, origin: str, users: Mapping[str, str]) -> dict[str, str]:
    volume_rules.require_readable(ownership)
    return {"Name": ownership.fleet, **aws_tags.users(users), **volume_tags.of_ownership(ownership, origin)}


def _tag_faults(tags: Mapping[str, str]) -> list[str]:
    kept = [key for key in tags if key.startswith(aws_tags.PREFIX) or key.lower().startswith("aws:")]
    faults = [f"The tag {key!r} starts with a prefix that is reserved. Rename it." for key in kept]
    if len(tags) > _MOST_TAGS:
        faults.append(f"A volume takes {_MOST_TAGS} tags at most, and this one has {len(tags)}.")
    return faults


def _given(**parameters: object) -> Record:
    return {name: value for name, value in parameters.items() if value is not None}
