"""Disks that are made on their own, and their snapshots. A VM's own disks are in disks.py."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from fleet_sandbox.gcp.errors import (
    ApiError,
    Failure,
    Json,
    already_exists,
    invalid,
    not_found,
    not_modelled,
    not_ready,
)
from fleet_sandbox.gcp.names import check_labels, check_name, fingerprint, identity, link, resolve
from fleet_sandbox.gcp.operations import begin
from fleet_sandbox.gcp.state import Context, Disk, Operation, Snapshot, State
from fleet_sandbox.guests import BlockDevice

_SMALLEST_GB = {"pd-standard": 10, "pd-balanced": 10, "pd-ssd": 10, "hyperdisk-balanced": 4}
_LARGEST_GB = 65536
_SPEEDS = ("provisionedIops", "provisionedThroughput")
_HYPERDISK_WINDOW = timedelta(hours=4)


def new_disk(state: State, path: str, kind: str, size: int, fields: Json) -> Disk:
    """`fields` are as in the body of an insert."""
    if kind not in _SMALLEST_GB:
        raise not_modelled(f"the disk type '{kind}'")
    source = _source(state, path, fields.get("sourceSnapshot"))
    _check_size(size, max(_SMALLEST_GB[kind], source.size_gb if source else 0))
    iops, throughput = _speeds(kind, size, *(int(fields[key]) if key in fields else None for key in _SPEEDS))
    labels = check_labels(fields.get("labels", {}), "resource.labels")
    folder = state.disk_folder / f"disk-{next(state.ids)}"
    return Disk(
        kind,
        size,
        labels=labels,
        path=path,
        data=source.data.copy(folder, size) if source else BlockDevice(folder, size),
        iops=iops,
        throughput=throughput,
        snapshot=source.id if source else None,
        kms_key=fields.get("diskEncryptionKey", {}).get("kmsKeyName"),
    )


def insert(context: Context) -> Operation:
    state, body = context.state, context.body
    path = f"{context.path}/{check_name(body.get('name', ''), 'resource.name')}"
    if path in state.disks:
        raise already_exists(path)
    types = f"projects/{context.project}/{context.scope}/diskTypes/"
    kind = resolve(body.get("type", f"{types}pd-standard"), context.project)
    if not kind.startswith(types):
        raise invalid("resource.type", body["type"], "The URL is malformed, or names another zone.")
    if "sizeGb" not in body:
        raise not_modelled("a disk without sizeGb")
    disk = state.disks[path] = new_disk(state, path, kind.removeprefix(types), int(body["sizeGb"]), body)
    disk.status = "CREATING"
    outcome = "FAILED" if context.effect == "kill-pending" else "READY"
    return begin(context, "insert", path, lambda: setattr(disk, "status", outcome))


def resize(context: Context) -> Operation:
    disk, data = find_ready(context, context.path)
    size = int(context.body.get("sizeGb", 0))
    if size <= disk.size_gb:
        why = f"New disk size '{size}' GiB must be larger than existing size '{disk.size_gb}' GiB."
        raise invalid("sizeGb", size, why)
    _check_size(size, disk.size_gb)
    _spend_change(disk, "resized", most=2)

    def finish() -> None:
        disk.size_gb = max(size, disk.size_gb)
        data.resize(disk.size_gb)

    return begin(context, "resize", disk.path, finish)


def update(context: Context) -> Operation:
    disk, _ = find_ready(context, context.path)
    mask = context.query.get("updateMask", "").split(",")
    if not set(mask) <= set(_SPEEDS) & set(context.body):
        raise not_modelled("an update of anything but the speeds that its updateMask names")
    current = zip(_SPEEDS, (disk.iops, disk.throughput), strict=True)
    speeds = _speeds(
        disk.type, disk.size_gb, *(int(context.body[k]) if k in mask else now for k, now in current)
    )
    _spend_change(disk, "updated", most=1)

    def finish() -> None:
        disk.iops, disk.throughput = speeds

    return begin(context, "update", disk.path, finish)


def delete(context: Context) -> Operation:
    state, disk = context.state, context.find(context.state.disks)
    require_free(state, disk)
    if disk.status not in ("READY", "FAILED"):
        raise not_ready(disk.path)
    disk.status = "DELETING"
    if disk.data:
        state.deleted_volumes.append(disk)
    return begin(context, "delete", disk.path, lambda: state.disks.__delitem__(disk.path))


def create_snapshot(context: Context) -> Operation:
    state, (disk, data) = context.state, find_ready(context, context.path)
    name = check_name(context.body.get("name", ""), "snapshot.name")
    path = f"projects/{context.project}/global/snapshots/{name}"
    if path in state.snapshots:
        raise already_exists(path)
    labels = check_labels(context.body.get("labels", {}), "snapshot.labels")
    copy = data.copy(state.disk_folder / f"snapshot-{next(state.ids)}")
    snapshot = state.snapshots[path] = Snapshot(path, disk.path, copy, labels)
    failure = Failure("INTERNAL_ERROR", "Internal error.") if context.effect == "kill-pending" else None
    outcome = "FAILED" if failure else "READY"
    return begin(context, "createSnapshot", disk.path, lambda: setattr(snapshot, "status", outcome), failure)


def delete_snapshot(context: Context) -> Operation:
    snapshot = context.find(context.state.snapshots)
    del context.state.snapshots[snapshot.id]
    snapshot.data.delete()
    return begin(context, "delete", snapshot.id)


def describe_snapshots(context: Context) -> Iterator[Json]:
    for snapshot in context.state.snapshots.values():
        yield {
            **identity("snapshot", snapshot.id),
            "status": snapshot.status,
            "creationTimestamp": snapshot.created,
            "sourceDisk": link(snapshot.volume),
            "diskSizeGb": snapshot.size_gb,
            "labels": snapshot.tags,
            "labelFingerprint": fingerprint(snapshot.tags),
        }


def find_ready(context: Context, path: str) -> tuple[Disk, BlockDevice]:
    if (disk := context.state.disks.get(path)) is None:
        raise not_found(path)
    if disk.status != "READY":
        raise not_ready(path)
    if disk.data is None:
        require_free(context.state, disk)
        raise not_modelled("this change to a disk that was made with a VM")
    return disk, disk.data


def require_free(state: State, disk: Disk) -> None:
    if vm := state.user_of(disk):
        why = f"The disk resource '{disk.path}' is already being used by '{vm.path}'"
        raise ApiError("resourceInUseByAnotherResource", why)


def _source(state: State, disk: str, reference: str | None) -> Snapshot | None:
    if reference is None:
        return None
    path = resolve(reference, disk.split("/")[1])
    if not re.fullmatch("projects/[^/]+/global/snapshots/[^/]+", path):
        raise invalid("resource.sourceSnapshot", reference, "The URL is malformed.")
    if path not in state.snapshots:
        raise not_found(path)
    if state.snapshots[path].status != "READY":
        raise not_ready(path)
    return state.snapshots[path]


def _check_size(size: int, smallest: int) -> None:
    if not smallest <= size <= _LARGEST_GB:
        raise invalid("resource.sizeGb", size, f"This disk takes {smallest} to {_LARGEST_GB} GB.")


def _speeds(kind: str, size: int, iops: int | None, throughput: int | None) -> tuple[int | None, int | None]:
    if kind != "hyperdisk-balanced":
        if (iops, throughput) != (None, None):
            raise invalid("resource.provisionedIops", iops, f"Speeds cannot be provisioned for {kind}.")
        return None, None
    most = min(500 * size, 160000)
    if iops is None:
        iops = most if size <= 6 else min(6 * size + 3000, most)
    if not min(3000, most) <= iops <= most:
        raise invalid("resource.provisionedIops", iops, f"Must be between {min(3000, most)} and {most}.")
    slowest, fastest = max(140, iops // 256), min(2400, iops // 4)
    if throughput is None:
        throughput = 140 if size <= 6 else max(slowest, min(int(1.5 * size) + 140, fastest))
    if not slowest <= throughput <= fastest:
        raise invalid(
            "resource.provisionedThroughput", throughput, f"Must be between {slowest} and {fastest}."
        )
    return iops, throughput


def _spend_change(disk: Disk, verb: str, most: int) -> None:
    """In four hours, a Hyperdisk takes two new sizes and one new speed."""
    now = datetime.now(UTC)
    recent = [at for done, at in disk.changes if done == verb and at > now - _HYPERDISK_WINDOW]
    if disk.type.startswith("hyperdisk") and len(recent) >= most:
        raise ApiError("badRequest", f"Disk cannot be {verb} due to being rate limited.")
    disk.changes.append((verb, now))
