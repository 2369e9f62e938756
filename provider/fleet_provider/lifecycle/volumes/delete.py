"""Deletes a volume: only one that nothing holds, and only once its final snapshot is complete."""

import secrets
import time

from fleet_provider.clouds.volume_protocol import Volumes
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.concurrency import in_thread, rounds
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store import journal
from fleet_provider.lifecycle.volumes.account import VolumeAccount, watch
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.volume_record import VolumeRecord
from fleet_provider.model.volumes import Disk
from fleet_provider.model.wording import bulleted, some
from fleet_provider.planning.journal.volume_entries import DELETED, volume_entry
from fleet_provider.spec.scalars import duration_text
from fleet_provider.spec.volume import VolumeTimeouts

# A machine that has just ended may still be listed as the holder for a moment.
_LONGEST_LAG = 15.0


async def delete(record: VolumeRecord, reporter: Reporter) -> None:
    if not record.is_ours:
        reporter.warn(
            f"{record.id} leaves the state and stays in the cloud, as it is not this resource's own."
        )
        return
    account, snapshot = await VolumeAccount.of(record), None
    if disk := await account.look(record):
        if disk.ownership is None:
            raise FleetError(
                f"{record.id} has lost its tags, so it was not deleted. `pulumi up --refresh` writes them "
                "again, and `pulumi state delete` forgets the volume."
            )
        if disk.ownership.id != record.create_id:
            reporter.warn(f"{record.id} stays, as it has been taken over by {disk.ownership.owner}.")
            return
        spec = record.spec
        snapshot = await retire(account.volumes, disk, spec.timeouts, reporter, keep=spec.final_snapshot)
    if snapshot:
        reporter.warn(f"{record.name} is deleted. {kept_in(snapshot)}")
    elif disk is None:
        reporter.warn(f"{record.name} ({record.id}) was gone already, so no new snapshot was taken.")
        if record.spec.final_snapshot:
            earlier = await _snapshots_of(account.volumes, record.region, record.create_id)
            _name_earlier(record.id, earlier, reporter)
    journal.write(lambda builder: [volume_entry(record, DELETED, builder.now, builder.by, outcome(snapshot))])


def kept_in(snapshot: str) -> str:
    return (
        f'Its data is in a snapshot, which is billed until you delete it. To restore: snapshot="{snapshot}"'
    )


def outcome(snapshot: str | None) -> str:
    return f"final snapshot {snapshot}" if snapshot else "no final snapshot"


def attached_text(disk: Disk) -> str:
    return f"{disk.id} is attached to {some(attachment.machine_id for attachment in disk.attachments)}"


async def retire(
    volumes: Volumes, disk: Disk, limits: VolumeTimeouts, reporter: Reporter, *, keep: bool
) -> str | None:
    """Deletes the volume. Returns the id of its final snapshot, which is taken if `keep` is true."""
    await _require_free(volumes, disk, limits, reporter)
    if keep and disk.state == "failed":
        raise FleetError(
            f"The cloud says that {disk.id} has failed, so it can have no final snapshot, and was not "
            "deleted. To go without one, deploy final_snapshot=False, or give `storage delete` the option "
            "--no-final-snapshot."
        )
    snapshot = None
    earlier = await _snapshots_of(volumes, disk.region, disk.ownership.id) if keep and disk.ownership else []
    if keep and disk.state != "deleting":
        snapshot = await _final_snapshot(volumes, disk, limits, reporter)
        # A snapshot can take hours.
        latest = await watch(volumes, disk, 0, bool)
        if latest and (latest.attachments or latest.ownership != disk.ownership):
            raise FleetError(f"{disk.id} was taken into use during its snapshot {snapshot}, so it stays.")
    reporter.status(f"deleting {disk.id}")
    try:
        await remove(volumes, disk, limits.delete)
    except FleetError:
        if snapshot:
            reporter.warn(f"The final snapshot of {disk.id} is {snapshot}.")
        raise
    _name_earlier(disk.id, earlier, reporter)
    return snapshot


async def _snapshots_of(volumes: Volumes, region: str, create_id: str) -> list[str]:
    found = await in_thread(volumes.list_final_snapshots, [region])
    return [snapshot.id for snapshot in found if snapshot.ownership.id == create_id]


def _name_earlier(volume_id: str, snapshots: list[str], reporter: Reporter) -> None:
    """A run that died has told nobody of its snapshot."""
    if snapshots:
        text = f"Earlier tries to delete {volume_id} left snapshots, which are billed until you delete them:"
        reporter.warn(bulleted(text, snapshots))


async def remove(volumes: Volumes, disk: Disk, limit: float) -> None:
    """Deletes the volume with no snapshot, and returns once it is seen to be gone."""
    if disk.state != "deleting":
        await in_thread(volumes.delete, disk)
    if await watch(volumes, disk, limit, lambda last: last is None):
        raise FleetError(f"{disk.id} is still there after {duration_text(limit)}. Run the delete again.")


async def _require_free(volumes: Volumes, disk: Disk, limits: VolumeTimeouts, reporter: Reporter) -> None:
    def is_held(last: Disk | None) -> bool:
        return last is not None and any(one.state != "detaching" for one in last.attachments)

    if not disk.attachments:
        return
    reporter.status(f"waiting, as {attached_text(disk)}")
    seen = await watch(volumes, disk, min(limits.settle, _LONGEST_LAG), lambda last: not is_held(last))
    if not is_held(seen):
        seen = await watch(volumes, disk, limits.delete, lambda last: not (last and last.attachments))
    if seen and seen.attachments:
        raise FleetError(
            f"{attached_text(seen)}, so it was not deleted. Take it out of that fleet's `mounts`, or detach "
            "it, and try again."
        )


async def _final_snapshot(volumes: Volumes, disk: Disk, limits: VolumeTimeouts, reporter: Reporter) -> str:
    # Each delete takes a new one. That of an earlier try lacks whatever was written since.
    name = (await in_thread(volumes.final_snapshot, disk, secrets.token_hex(8))).id
    reporter.status(f"waiting for the final snapshot {name}")
    what = f"is not complete after {duration_text(limits.snapshot)} (`timeouts.snapshot`)"
    cause, began = "", time.monotonic()
    async for _ in rounds(limits.snapshot, longest_pause=15):
        try:
            seen = await in_thread(volumes.snapshot, name, disk.region)
        except CloudError as error:
            if error.kind == "transient":
                continue
            what, cause = "is not known to be complete", f" The cloud said {error}"
            break
        if seen and seen.state == "ready":
            return name
        # A cloud may drop a snapshot that has failed.
        if seen.state == "failed" if seen else time.monotonic() - began > limits.settle:
            what = "failed"
            break
    raise FleetError(f"The final snapshot {name} {what}, so {disk.id} was not deleted.{cause}")
