"""Reads a volume, and changes it in place."""

import secrets
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import in_thread
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store import journal
from fleet_provider.lifecycle.volumes.account import VolumeAccount, watch
from fleet_provider.model.volume_record import DesiredVolume, VolumeRecord
from fleet_provider.model.volumes import Disk, DiskRequest
from fleet_provider.planning.journal.volume_entries import CHANGED, DELETED, volume_entry
from fleet_provider.planning.preview.plan import Plan
from fleet_provider.planning.volumes import plans
from fleet_provider.planning.volumes.changes import outgrown, resized, size_text
from fleet_provider.planning.volumes.takeover import require_unprotected
from fleet_provider.spec.scalars import duration_text


async def read(record: VolumeRecord, reporter: Reporter) -> VolumeRecord | None:
    account = await VolumeAccount.of(record)
    disk = await account.look(record)
    if disk is None or disk.state == "deleting":
        reporter.warn(
            f"{record.name} ({record.id}) is gone, so it leaves the state. The next `pulumi up` makes a new "
            "volume. To bring the data back, give it a `snapshot` first."
        )
        if record.is_ours:
            journal.write(lambda builder: [volume_entry(record, DELETED, builder.now, None, "found gone")])
        return None
    after = await account.updated(record, disk)
    if after.changed_at != record.changed_at:
        reporter.warn(f"Drift: {record.name} was changed at the cloud, and is {plans.described(after)}.")
        _note_change(after, observed=True)
    if disk.state == "failed":
        reporter.warn(f"The cloud says that {record.name} ({record.id}) has failed.")
    if _is_taken(record, disk):
        reporter.warn(f"{_taken_text(disk)}, so a delete here only forgets it.")
        return replace(after, create_id="")
    # An adapter may take a tag that only repeats the name for its own.
    wanted = {tag for tag in record.desired.tags.items() if tag[1] != record.name}
    lacks_tags = bool(record.create_id) and (disk.ownership is None or not wanted <= disk.tags.items())
    if lacks_tags:
        reporter.warn(
            f"Drift: the tags of {record.name} were changed at the cloud. `pulumi up` restores them."
        )
    return replace(after, has_lost_tags=lacks_tags)


async def plan_update(record: VolumeRecord, desired: DesiredVolume, reasons: tuple[str, ...]) -> Plan:
    plan, checks = plans.of_update(record, reasons, resizes=resized(record, desired) != record), Checks()
    if desired.spec.preflight == "off":
        return plan
    with checks.asking():
        account = await VolumeAccount.of(record, desired)
        disk = await _changeable(account, record, desired)
        seen = await account.updated(record, disk)
        checks.warnings += filter(None, [outgrown(seen, desired)])
        price = seen.price_per_month
        if (after := resized(seen, desired)) != seen:
            shape = (after.zone, after.type, after.size_gb, None, desired.spec.iops, desired.spec.throughput)
            request = DiskRequest(desired.ownership(record.create_id), *shape)
            checks.problems += await in_thread(account.volumes.check, request)
            grown = replace(disk, size_gb=after.size_gb, iops=after.iops, throughput=after.throughput)
            price = await in_thread(account.volumes.monthly_price, grown)
        plan = replace(plan, cost_before=plans.monthly(seen.price_per_month), cost_after=plans.monthly(price))
    warnings, problems, unchecked = map(tuple, (checks.warnings, checks.problems, checks.unchecked))
    return replace(plan, warnings=warnings, problems=problems, unchecked=unchecked)


async def update(record: VolumeRecord, desired: DesiredVolume, reporter: Reporter) -> VolumeRecord:
    account = await VolumeAccount.of(record, desired)
    disk = await _changeable(account, record, desired)
    after = await account.updated(replace(record, desired=desired, has_lost_tags=False), disk)
    # The growth comes first. If it failed after an adoption, no state would have the new id.
    after = await grow(account, after, disk, reporter)
    if create_id := record.create_id or (secrets.token_hex(8) if desired.spec.adopt else ""):
        dropped = sorted(record.desired.tags.keys() - desired.tags.keys())
        await in_thread(account.volumes.retag, disk, desired.ownership(create_id), desired.tags, dropped)
    after = replace(after, create_id=create_id)
    _note_change(after)
    return after


async def grow(account: VolumeAccount, record: VolumeRecord, disk: Disk, reporter: Reporter) -> VolumeRecord:
    """Gives the volume the size and speed of its spec, and waits until a node would see that size."""
    spec, goal = record.spec, resized(record, record.desired)
    if goal == record:
        return record
    reporter.status(f"changing it to {plans.described(goal)}")
    await in_thread(account.volumes.modify, disk, goal.size_gb, spec.iops, spec.throughput)
    limit = spec.timeouts.ready
    seen = await watch(account.volumes, disk, limit, lambda last: last and last.size_gb >= goal.size_gb)
    if not seen or seen.size_gb < goal.size_gb:
        raise FleetError(
            f"{disk.id} has not reached {size_text(goal.size_gb)} in {duration_text(limit)} "
            "(`timeouts.ready`). The cloud goes on with it, so run `pulumi up` again later."
        )
    # A new speed may take hours to show.
    return await account.updated(
        record, replace(seen, iops=spec.iops or seen.iops, throughput=spec.throughput or seen.throughput)
    )


async def _changeable(account: VolumeAccount, record: VolumeRecord, desired: DesiredVolume) -> Disk:
    disk = await account.look(record)
    if disk is None or disk.state == "deleting":
        raise FleetError(f"{record.id} is gone. `pulumi refresh` takes it out of the state.")
    if _is_taken(record, disk):
        raise FleetError(f"{_taken_text(disk)}. Run `pulumi refresh`.")
    if desired.spec.adopt and not record.create_id:
        require_unprotected(desired, disk)
    return disk


def _is_taken(record: VolumeRecord, disk: Disk) -> bool:
    return bool(record.create_id and disk.ownership and disk.ownership.id != record.create_id)


def _taken_text(disk: Disk) -> str:
    return f"{disk.id} has been taken over by {disk.ownership and disk.ownership.owner}"


def _note_change(record: VolumeRecord, *, observed: bool = False) -> None:
    if record.is_ours:
        journal.write(
            lambda builder: [volume_entry(record, CHANGED, builder.now, None if observed else builder.by)]
        )
