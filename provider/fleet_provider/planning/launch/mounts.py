"""Decides where a cloud fleet's mounts let it run, and what each of its nodes mounts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.model.backends import TRAITS
from fleet_provider.model.identity import Ownership, digest
from fleet_provider.model.mounts import NodeMount
from fleet_provider.model.volumes import Disk, DiskRequest
from fleet_provider.model.wording import bulleted
from fleet_provider.model.zones import region_of
from fleet_provider.planning.launch.offers import region_allowed
from fleet_provider.spec import BACKENDS, Backend, CloudSpec, FleetSpec
from fleet_provider.spec.mounts import PlannedVolume, is_within, volume_backend

Disks = Mapping[str, Disk]
"""Volumes by the id that the spec has for each."""

CLOUD_HOLDER = "cloud"
"""Stands for the fleet's id in a machine's list of mounts, as a takeover or an adoption changes that id."""


def wanted_mounts(spec: FleetSpec, num: int = 0) -> tuple[NodeMount, ...]:
    """Returns the mounts of that node, with each volume's id as its source."""
    return tuple(
        NodeMount(path, mount.kind, source, mount.read_only, mount.type or "", mount.options or "")
        for path, mount in spec.mounts.items()
        for source in (mount.source[num : num + 1] if mount.kind == "volume" else mount.source)
    )


def mounts_job_dir(spec: FleetSpec) -> bool:
    return any(is_within(spec.job_dir or "", path) for path in spec.mounts)


def volumes_of(spec: FleetSpec, num: int) -> tuple[str, ...]:
    return tuple(mount.source for mount in wanted_mounts(spec, num) if mount.kind == "volume")


def node_mounts(spec: FleetSpec, num: int, disks: Disks) -> tuple[NodeMount, ...]:
    """Returns the mounts as that node is told them. A volume that `disks` lacks goes, with all inside it."""
    wanted = wanted_mounts(spec, num)
    lacking = [mount.path for mount in wanted if mount.kind == "volume" and mount.source not in disks]
    return tuple(
        replace(mount, source=disk.serial, may_format=disk.is_blank and not mount.read_only)
        if (disk := disks.get(mount.source))
        else mount
        for mount in wanted
        if not any(is_within(mount.path, path) for path in lacking)
    )


def numbers_with_volumes(spec: FleetSpec) -> int | None:
    """Returns how many node numbers, from 0, have their volumes. None if the fleet mounts no volume."""
    return min((len(mount.source) for mount in spec.mounts.values() if mount.kind == "volume"), default=None)


def required_backend(spec: CloudSpec) -> Backend | None:
    """Returns the one cloud that volumes and buckets leave, if they leave one. Raises if they leave none."""
    needs: dict[Backend, str] = {}
    for path, mount in spec.mounts.items():
        if backend := volume_backend(mount.source[0]):
            needs.setdefault(backend, f"the volume for {path}")
        for backend in BACKENDS:
            if mount.kind == spec.options(backend).bucket_kind:
                needs.setdefault(backend, f"the bucket at {path}, which a node opens with its own role,")
    if len(needs) > 1:
        lines = (f"{what} needs {TRAITS[backend].title}" for backend, what in needs.items())
        raise FleetError(bulleted("No one cloud can have all of `mounts`:", lines))
    for backend, what in needs.items():
        if backend not in spec.possible_backends:
            raise FleetError(f"In `mounts`, {what} needs {backend}, which `backends` leaves out.")
        _require_role(spec, backend)
    return next(iter(needs), None)


def _require_role(spec: CloudSpec, backend: Backend) -> None:
    options = spec.options(backend)
    buckets = [path for path, mount in spec.mounts.items() if mount.is_bucket]
    if buckets and not getattr(options, options.role_field):
        raise FleetError(
            f"The nodes have no role with which to open the bucket at {buckets[0]}, and we write no keys to "
            f"them. Set `{backend}.{options.role_field}` to one that may use the bucket."
        )


def as_disk(name: str, planned: PlannedVolume, backend: Backend) -> Disk:
    """Returns a volume as it will be once Pulumi has made it."""
    zone, serial = planned.zone, digest(name)
    return Disk(
        backend,
        name,
        region_of(zone),
        zone,
        planned.type,
        planned.size_gb,
        "ready",
        serial,
        is_blank=planned.is_blank,
    )


def described(spec: FleetSpec, volume: str) -> str:
    """Names a volume for a message, with its folder if the spec has it."""
    planned = spec.planned_volumes.get(volume) if isinstance(spec, CloudSpec) else None
    folders = (f" for {path}" for path, mount in spec.mounts.items() if volume in mount.source)
    return f"volume {planned.name if planned else volume}{next(folders, '')}"


def volume_faults(spec: CloudSpec, disks: Disks) -> Iterator[str]:
    """Yields each reason why the fleet cannot use its volumes, wherever it launches."""
    first = next(iter(disks), "")
    for name, disk in disks.items():
        volume = f"The {described(spec, name)}"
        if disk.state in ("deleting", "failed"):
            yield f"{volume} {'has failed' if disk.state == 'failed' else 'is being deleted'}."
        elif disk.zone != disks[first].zone:
            yield (
                f"{volume} is in {disk.zone}, and the {described(spec, first)} in {disks[first].zone}. "
                "A fleet's volumes must be in one zone."
            )
        elif name == first and not region_allowed(spec, disk.region):
            yield f"{volume} is in {disk.region}, which `regions` leaves out."
        elif name == first and disk.zone not in (spec.availability_zones or [disk.zone]):
            yield f"{volume} is in {disk.zone}, which `availability_zones` leaves out."
        if disk.is_blank and any(mount.read_only and name in mount.source for mount in spec.mounts.values()):
            yield f"{volume} is blank, so there is nothing to read. Mount it without `read_only` first."


def disk_sets(spec: CloudSpec, disks: Disks) -> list[Sequence[Disk | DiskRequest]]:
    """Returns the volumes of each node. One that is only planned is given as the request for it."""
    known: dict[str, Disk | DiskRequest] = dict(disks)
    for name, planned in spec.planned_volumes.items():
        known[name] = DiskRequest(
            Ownership(planned.name, "", "", ""), planned.zone, planned.type, planned.size_gb
        )
    return [[known[name] for name in volumes_of(spec, num)] for num in range(numbers_with_volumes(spec) or 0)]


def holders(disk: Disk, excused: Collection[str]) -> list[str]:
    """Returns the machines that have the volume and mean to keep it, other than those `excused`."""
    return [
        held.machine_id
        for held in disk.attachments
        if held.state != "detaching" and held.machine_id not in excused
    ]


def is_attached(disk: Disk, machine_id: str | None) -> bool:
    return any(held.machine_id == machine_id and held.state == "attached" for held in disk.attachments)


def held_by_another(spec: FleetSpec, volume: str, machine_id: str) -> str:
    return (
        f"The {described(spec, volume)} is attached to {machine_id}, and we never take a volume from a "
        "machine. Unmount and detach it there, or mount another."
    )
