"""Making, reading, changing and deleting EBS volumes. A launch's own disks are not among them."""

from datetime import timedelta

from fleet_sandbox.aws import ebs
from fleet_sandbox.aws.actions import FILTERS, PAGES, TAG_SPECIFICATIONS, Context, Document, action
from fleet_sandbox.aws.ec2.tags import requested_tags, tag_list
from fleet_sandbox.aws.errors import AwsError, conflict, invalid, missing
from fleet_sandbox.aws.lists import TAGS, filtered, find, page, select
from fleet_sandbox.aws.resources import Modification, Volume, new_id, now
from fleet_sandbox.guests import BlockDevice

_SIZES = {
    "gp2": (1, 16384), "gp3": (1, 65536), "io1": (4, 16384), "io2": (4, 65536),
    "st1": (125, 16384), "sc1": (125, 16384), "standard": (1, 1024),
}  # fmt: skip
_IOPS = {"gp3": (3000, 80000, 500), "io1": (100, 64000, 50), "io2": (100, 256000, 1000)}  # and most a GiB
_CHANGES_A_DAY = 4
_FILTERS = {
    "volume-id": "VolumeId",
    "status": "State",
    "availability-zone": "AvailabilityZone",
    "attachment.instance-id": "Attachments.InstanceId",
    **TAGS,
}


def speeds(kind: str, size: int, iops: int | None, throughput: int | None) -> tuple[int | None, int | None]:
    """Checks a volume's figures, and returns its IOPS and throughput with the defaults filled in."""
    if kind not in _SIZES:
        raise AwsError("UnknownVolumeType", f"Unsupported volume type '{kind}' for volume creation.")
    if not _SIZES[kind][0] <= size <= _SIZES[kind][1]:
        raise invalid(f"A {kind} volume cannot have {size} GiB")
    if (throughput is not None and kind != "gp3") or (iops is not None and kind not in _IOPS):
        raise conflict(f"The parameters iops and throughput are not supported for {kind} volumes.")
    if kind not in _IOPS:
        return (min(max(100, 3 * size), 16000) if kind == "gp2" else None), None
    if iops is None and kind != "gp3":
        raise conflict(f"The parameter iops must be specified for {kind} volumes.")
    least, most, ratio = _IOPS[kind]
    iops = least if iops is None else iops
    if not least <= iops <= max(least, min(most, ratio * size)):
        raise invalid(f"Volume iops of {iops} is not valid for a {kind} volume of {size} GiB")
    if kind != "gp3":
        return iops, None
    throughput = 125 if throughput is None else throughput
    if not 125 <= throughput <= min(2000, iops / 4):
        raise invalid(f"Throughput of {throughput} MiB/s is not valid with {iops} iops")
    return iops, throughput


def attachment_view(volume: Volume) -> Document | None:
    if (attachment := volume.attachment) is None:
        return None
    return {
        "VolumeId": volume.id,
        "InstanceId": attachment.instance,
        "Device": attachment.device,
        "State": attachment.state,
        "DeleteOnTermination": attachment.delete_on_termination,
    }


def _view(volume: Volume) -> Document:
    attachment = attachment_view(volume)
    return {
        "VolumeId": volume.id,
        "AvailabilityZone": volume.zone,
        "VolumeType": volume.type,
        "Size": volume.size_gb,
        "Iops": volume.iops,
        "Throughput": volume.throughput,
        "State": volume.state,
        "SnapshotId": volume.snapshot or "",
        "Encrypted": volume.encrypted,
        "KmsKeyId": volume.kms_key,
        "MultiAttachEnabled": False,
        "CreateTime": volume.created_at,
        "Attachments": [attachment] if attachment else [],
        "Tags": tag_list(volume),
    }


@action(
    "CreateVolume",
    "AvailabilityZone VolumeType Size Iops Throughput SnapshotId Encrypted KmsKeyId ClientToken",
    TAG_SPECIFICATIONS,
)
def create(context: Context, request: Document) -> Document:
    scope, token = context.scope, request.get("ClientToken", "")
    if len(token) > 64 or not token.isascii():
        raise invalid("A client token takes at most 64 ASCII characters")
    if token in scope.volume_tokens:
        first, volume = scope.volume_tokens[token]
        if request != first:
            raise AwsError("IdempotentParameterMismatch", "The client token was used with other parameters.")
        return _view(volume)
    volume = _new_volume(context, request)
    scope.volumes[volume.id] = volume
    if token:
        scope.volume_tokens[token] = (request, volume)
    ebs.begin(context.state, volume)
    return _view(volume)


def _new_volume(context: Context, request: Document) -> Volume:
    scope, zone, kind = context.scope, request.get("AvailabilityZone"), request.get("VolumeType", "gp2")
    if zone is None:
        raise missing("AvailabilityZone")
    if zone not in scope.zones.values():
        raise AwsError("InvalidZone.NotFound", f"The zone '{zone}' does not exist.")
    if kind == "gp3" and any(local.name == zone and not local.gp3 for local in scope.region.local_zones):
        raise AwsError("VolumeTypeNotAvailableInZone", f"The volume type gp3 is not available in {zone}.")
    source = find(scope.snapshots, "snap", request["SnapshotId"]) if "SnapshotId" in request else None
    if source and source.state != "completed":
        raise AwsError("IncorrectState", f"Snapshot is in invalid state - {source.state}")
    size = request.get("Size", source and source.size_gb)
    if size is None:
        raise missing("size or snapshotId")
    if source and size < source.size_gb:
        raise invalid(f"Volume of {size}GiB is smaller than snapshot '{source.id}' of {source.size_gb}GiB")
    if "KmsKeyId" in request and not request.get("Encrypted"):
        raise AwsError("InvalidParameterDependency", "The parameter KmsKeyId requires Encrypted to be set.")
    iops, throughput = speeds(kind, size, request.get("Iops"), request.get("Throughput"))
    tags = requested_tags(request, "volume")["volume"]
    context.fail_on("no-capacity", AwsError("InsufficientVolumeCapacity", "There is not enough capacity."))
    context.fail_on(
        "no-quota", AwsError("VolumeLimitExceeded", f"You have exceeded your {kind} storage limit.")
    )
    name, key = new_id("vol"), request.get("KmsKeyId")
    folder = context.state.disk_folder / name
    return Volume(
        id=name,
        tags=tags,
        zone=zone,
        type=kind,
        data=source.data.copy(folder, size) if source else BlockDevice(folder, size),
        iops=iops,
        throughput=throughput,
        encrypted=request.get("Encrypted", False) or bool(source and source.encrypted),
        kms_key=key,
        snapshot=source.id if source else None,
        # AWS tries a key only after it has answered.
        is_doomed=context.suffers("kill-pending") or key not in (None, *scope.account.kms_keys),
    )


@action("DescribeVolumes", "VolumeIds", FILTERS, PAGES)
def describe(context: Context, request: Document) -> Document:
    if "VolumeIds" in request and "MaxResults" in request:
        raise conflict("The parameter volumeSet cannot be used with the parameter maxResults")
    volumes = context.visible(context.scope.volumes)
    views = filtered(map(_view, select(volumes, "vol", request.get("VolumeIds"))), request, _FILTERS)
    views, token = page(context, request, views, "VolumeId")
    for view in views:
        ebs.poll(volumes[view["VolumeId"]])
    return {"Volumes": views, "NextToken": token}


@action("DeleteVolume", "VolumeId")
def delete(context: Context, request: Document) -> Document:
    volume = find(context.scope.volumes, "vol", request["VolumeId"])
    if volume.machine:
        raise AwsError("VolumeInUse", f"Volume {volume.id} is currently attached to {volume.machine}")
    require_state(volume, "available", "error")
    ebs.delete(context.state, volume)
    return {}


def require_state(volume: Volume, *allowed: str) -> None:
    if volume.state not in allowed:
        raise AwsError("IncorrectState", f"The volume '{volume.id}' is '{volume.state}'.")


def _change_view(volume: Volume) -> Document:
    change = volume.modifications[-1]
    return {
        "VolumeId": volume.id,
        "ModificationState": change.state,
        "TargetSize": change.size_gb,
        "TargetIops": change.iops,
        "TargetThroughput": change.throughput,
        "TargetVolumeType": volume.type,
        "Progress": 100 if change.state == "completed" else 0,
        "StartTime": change.started_at,
    }


@action("ModifyVolume", "VolumeId Size Iops Throughput")
def modify(context: Context, request: Document) -> Document:
    volume = find(context.scope.volumes, "vol", request["VolumeId"])
    require_state(volume, "available", "in-use")
    if volume.modifications and (last := volume.modifications[-1].state) != "completed":
        why = f"Volume {volume.id} cannot be modified in modification state {last.upper()}"
        raise AwsError("IncorrectModificationState", why)
    day = timedelta(hours=24)
    recent = [change.started_at for change in volume.modifications if change.started_at > now() - day]
    if len(recent) >= _CHANGES_A_DAY:
        why = f"You've reached the maximum modification rate per volume. Wait until {recent[0] + day:%FT%TZ}."
        raise AwsError("VolumeModificationRateExceeded", why)
    if volume.type == "standard":
        raise invalid("Volume type EBS Magnetic is not supported.")
    if (size := request.get("Size", volume.size_gb)) < volume.size_gb:
        raise invalid("New size cannot be smaller than existing size")
    iops = request.get("Iops", volume.iops if volume.type in _IOPS else None)
    figures = speeds(volume.type, size, iops, request.get("Throughput", volume.throughput))
    context.fail_on(
        "no-quota", AwsError("VolumeModificationSizeLimitExceeded", "Too much is being modified.")
    )
    volume.modifications.append(Modification(size, *figures))
    ebs.begin(context.state, volume)
    return {"VolumeModification": _change_view(volume)}


@action("DescribeVolumesModifications", FILTERS, PAGES)
def describe_changes(context: Context, request: Document) -> Document:
    views = [_change_view(v) for v in context.visible(context.scope.volumes).values() if v.modifications]
    views = filtered(views, request, {"volume-id": "VolumeId", "modification-state": "ModificationState"})
    views, token = page(context, request, views, "VolumeId", (1, 500))
    return {"VolumesModifications": views, "NextToken": token}
