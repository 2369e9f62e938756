"""Compares a volume with what the program now asks of it. A volume changes in place or not at all."""

from collections.abc import Iterator
from dataclasses import replace

from fleet_provider.model.volume_record import DesiredVolume, VolumeRecord
from fleet_provider.planning.credentials import stack_credentials_differ
from fleet_provider.spec import Change, Comparison
from fleet_provider.spec.volume import FIXED_FIELDS

NEVER_REPLACED = (
    "A volume is never replaced, as that would lose its data. To move the data, declare a second Volume "
    "under another name, from a `snapshot` of this one."
)


def size_text(size_gb: float) -> str:
    return f"{size_gb // 1024:.0f}TB" if size_gb and size_gb % 1024 == 0 else f"{size_gb:.0f}GB"


def refusals(record: VolumeRecord, desired: DesiredVolume) -> list[str]:
    """Returns why the volume cannot become what is desired. A field that is left out stays as it is."""
    old, new = record.spec, desired.spec
    present = dict(old) | {"availability_zone": record.zone, "type": record.type, "volume_id": record.id}
    if new.volume_id == old.volume_id:
        present["volume_id"] = new.volume_id  # The cloud may have written the id in another way.
    found = [
        f"`{field}` cannot change from {present[field] or 'none'} to {asked}."
        for field in FIXED_FIELDS
        if (asked := getattr(new, field)) and asked != present[field]
    ]
    found += [NEVER_REPLACED] if found else []
    # A volume that was grown at the cloud is larger than the program says, and that alone is no fault.
    if new.size and new.size < min(record.size_gb, old.size or record.size_gb):
        has, asked = size_text(record.size_gb), size_text(new.size)
        found.append(f"A volume never shrinks. It has {has}, and `size` is {asked}.")
    if new.tags and not (record.create_id or new.adopt):
        found.append("`tags` are written only to a volume that is this resource's own. Set adopt=True.")
    return found


def mismatches(record: VolumeRecord) -> list[str]:
    """Returns why a volume that `volume_id` names is not what its other fields say."""
    spec = record.spec
    differs = (spec.availability_zone or record.zone, spec.type or record.type) != (record.zone, record.type)
    if not (differs or record.size_gb > (spec.size or record.size_gb)):
        return []
    return [
        f"{record.id} is {size_text(record.size_gb)} of {record.type} in {record.zone}, and never shrinks or "
        "moves. Write that in the program, or leave out `size`, `type` and `availability_zone`."
    ]


def outgrown(record: VolumeRecord, desired: DesiredVolume) -> str | None:
    """Returns a warning if the volume is larger than the program says."""
    if not (size := desired.spec.size) or size >= record.size_gb:
        return None
    has = size_text(record.size_gb)
    return (
        f'{record.name} has {has}, and `size` is {size_text(size)}. It never shrinks, so write size="{has}".'
    )


def resized(record: VolumeRecord, desired: DesiredVolume) -> VolumeRecord:
    """Returns the record with the size and speed that an update gives the volume."""
    spec = desired.spec
    return replace(
        record,
        size_gb=max(record.size_gb, spec.size or 0),
        iops=spec.iops or record.iops,
        throughput=spec.throughput or record.throughput,
    )


def compare(record: VolumeRecord, desired: DesiredVolume) -> Comparison:
    found = tuple(
        Change(field, field, "update", reason, False) for field, reason in _changes(record, desired)
    )
    return Comparison("update" if found else "none", tuple(change.reason for change in found), found)


def _changes(record: VolumeRecord, desired: DesiredVolume) -> Iterator[tuple[str, str]]:
    saved, old, new, after = record.desired, record.spec, desired.spec, resized(record, desired)
    if after.size_gb != record.size_gb:
        yield "size", f"it grows from {size_text(record.size_gb)} to {size_text(after.size_gb)}"
    for field in ("iops", "throughput"):
        if getattr(after, field) != getattr(record, field):
            yield field, f"`{field}` changes from {getattr(record, field)} to {getattr(after, field)}"
    if desired.name != saved.name:
        yield "name", f"its name changes to {desired.name}"
    backend = old.backend
    if getattr(old, backend) != getattr(new, backend):
        yield backend, "its credentials change"
    elif stack_credentials_differ(saved.config, desired.config, new.as_fleet, backend):
        yield "", "the stack's credentials change"
    # An import is not told the organisation, and only our own volume's tags name it.
    owner = (
        desired.owner if record.create_id else replace(desired.owner, organization=saved.owner.organization)
    )
    if owner != saved.owner:
        yield "", f"its owner changes to {desired.owner.label}"
    if record.create_id:
        yield from _changes_of_our_own(record, desired)
    elif new.adopt:
        yield "adopt", "it becomes this resource's own, so a delete will remove it"


def _changes_of_our_own(record: VolumeRecord, desired: DesiredVolume) -> Iterator[tuple[str, str]]:
    """Yields the changes to what is in our tags, and to what a delete does."""
    saved, old, new = record.desired, record.spec, desired.spec
    if bool(old.volume_id) != bool(new.volume_id):
        yield "volume_id", f"a delete will {'only forget' if new.volume_id else 'remove'} it"
    if desired.tags != saved.tags or record.has_lost_tags:
        yield "tags", "its tags are written again" if record.has_lost_tags else "its tags change"
    if desired.protected != saved.protected:
        yield "", "the option `protect` changes"
    if new.final_snapshot != old.final_snapshot:
        yield "final_snapshot", f"a delete will leave {'a' if new.final_snapshot else 'no'} final snapshot"
    if new.timeouts != old.timeouts:
        yield "timeouts", "its time limits change"
