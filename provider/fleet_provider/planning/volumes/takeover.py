"""Decides what a create does about the volumes that already have its name."""

from collections.abc import Iterable

from fleet_provider.errors import FleetError
from fleet_provider.model.identity import digest
from fleet_provider.model.volume_record import DesiredVolume
from fleet_provider.model.volumes import Disk
from fleet_provider.model.wording import some
from fleet_provider.planning.volumes.changes import size_text


def contents_digest(desired: DesiredVolume) -> str:
    """Names what a new volume is filled from and encrypted with, which a list of volumes does not show."""
    return digest(desired.spec.snapshot or "", desired.spec.kms_key or "")


def to_take_over(desired: DesiredVolume, namesakes: Iterable[Disk], *, was_interrupted: bool) -> Disk | None:
    """Returns the volume to use in place of a new one, if any. Raises if one stands in the way.

    Without `adopt`, that is only what an unfinished create of the same resource left. A stack of the same
    name in another backend has the same owner, and its data must not become ours to delete.
    """
    spec = desired.spec
    found = [disk for disk in namesakes if disk.state not in ("deleting", "failed")]
    if len(found) > 1:
        raise FleetError(
            f"Several volumes are named {desired.name}: {some(disk.id for disk in found)}. Choose another "
            "`name`, or remove those that you do not need with `pulumi-fleet storage delete ID`."
        )
    if not found:
        return None
    disk = found[0]
    assert disk.ownership
    is_mine = disk.ownership.owner_key == desired.owner.key
    is_new = was_interrupted or (disk.is_blank and not (spec.snapshot or spec.kms_key))
    exists = f"A volume named {desired.name} exists already: {disk.id}, of {disk.ownership.owner}."
    if not (spec.adopt or (is_mine and is_new and not disk.attachments)):
        rename = "" if is_mine else " If you renamed the resource, give it the option `aliases`."
        raise FleetError(
            f"{exists} It may hold data.{rename} To take it over, set adopt=True. For a new volume, choose "
            "another `name`."
        )
    require_unprotected(desired, disk)
    kind = disk.type if spec.adopt and not spec.type else desired.disk_type
    if (disk.zone, disk.type) != (spec.availability_zone, kind) or disk.size_gb > (spec.size or disk.size_gb):
        raise FleetError(
            f"{exists} It is {size_text(disk.size_gb)} of {disk.type} in {disk.zone}. Write that in the "
            f"program, or remove it with `pulumi-fleet storage delete {disk.id}`."
        )
    return disk


def require_unprotected(desired: DesiredVolume, disk: Disk) -> None:
    if (held := disk.ownership) and held.protected and held.owner_key != desired.owner.key:
        raise FleetError(
            f"{held.owner} has {disk.id} under the option `protect`, so it cannot be taken over. Remove the "
            "option there, or use the volume through `volume_id`."
        )
