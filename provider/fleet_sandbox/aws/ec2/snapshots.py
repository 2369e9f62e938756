"""EBS snapshots. Each is a copy of its volume at the time of the call."""

from fleet_sandbox.aws import ebs
from fleet_sandbox.aws.actions import FILTERS, PAGES, TAG_SPECIFICATIONS, Context, Document, action
from fleet_sandbox.aws.ec2.tags import requested_tags, tag_list
from fleet_sandbox.aws.ec2.volumes import require_state
from fleet_sandbox.aws.errors import AwsError, conflict, unmodelled
from fleet_sandbox.aws.lists import TAGS, filtered, find, page, select
from fleet_sandbox.aws.resources import Snapshot, new_id

_FILTERS = {"snapshot-id": "SnapshotId", "volume-id": "VolumeId", "status": "State", **TAGS}


def _view(snapshot: Snapshot) -> Document:
    return {
        "SnapshotId": snapshot.id,
        "VolumeId": snapshot.volume,
        "VolumeSize": snapshot.size_gb,
        "State": snapshot.state,
        "StartTime": snapshot.created_at,
        "StorageTier": "standard",
        "Description": snapshot.description,
        "Encrypted": snapshot.encrypted,
        "Tags": tag_list(snapshot),
    }


@action("CreateSnapshot", "VolumeId Description", TAG_SPECIFICATIONS)
def create(context: Context, request: Document) -> Document:
    volume, name = find(context.scope.volumes, "vol", request["VolumeId"]), new_id("snap")
    require_state(volume, "available", "in-use")
    context.fail_on("no-quota", AwsError("SnapshotLimitExceeded", "You have too many snapshots."))
    snapshot = context.scope.snapshots[name] = Snapshot(
        id=name,
        tags=requested_tags(request, "snapshot")["snapshot"],
        volume=volume.id,
        data=volume.data.copy(context.state.disk_folder / name),
        description=request.get("Description", ""),
        encrypted=volume.encrypted,
        is_doomed=context.suffers("kill-pending"),
    )
    ebs.begin(context.state, snapshot)
    return _view(snapshot)


@action("DescribeSnapshots", "SnapshotIds OwnerIds", FILTERS, PAGES)
def describe(context: Context, request: Document) -> Document:
    if "SnapshotIds" in request and "MaxResults" in request:
        raise conflict("The parameter snapshotSet cannot be used with the parameter maxResults")
    if set(request.get("OwnerIds", [])) - {"self", context.caller.account}:
        raise unmodelled("other accounts' snapshots")
    snapshots = context.visible(context.scope.snapshots)
    views = filtered(map(_view, select(snapshots, "snap", request.get("SnapshotIds"))), request, _FILTERS)
    views, token = page(context, request, views, "SnapshotId")
    for view in views:
        ebs.poll(snapshots[view["SnapshotId"]])
    return {"Snapshots": views, "NextToken": token}


@action("DeleteSnapshot", "SnapshotId")
def delete(context: Context, request: Document) -> Document:
    snapshot = find(context.scope.snapshots, "snap", request["SnapshotId"])
    del context.scope.snapshots[snapshot.id]
    snapshot.data.delete()
    return {}
