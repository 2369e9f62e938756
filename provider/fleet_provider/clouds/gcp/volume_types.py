"""What each type of disk takes, and which machines take it."""

from collections.abc import Iterator, Sequence

from fleet_provider.clouds.gcp import series
from fleet_provider.clouds.volume_rules import TypeLimits, limit_faults
from fleet_provider.model.volumes import Disk, DiskRequest

_TYPES = {
    "hyperdisk-balanced": TypeLimits((4, 65536), (3000, 160000), (140, 2400), iops_per_gb=500),
    "hyperdisk-extreme": TypeLimits((64, 65536), (2, 350000)),
    "hyperdisk-ml": TypeLimits((4, 65536), throughput=(400, 2097152)),
    "hyperdisk-throughput": TypeLimits((2048, 32768), throughput=(10, 2400)),
    "pd-balanced": TypeLimits((10, 65536)),
    "pd-extreme": TypeLimits((500, 65536), (2500, 120000)),
    "pd-ssd": TypeLimits((10, 65536)),
    "pd-standard": TypeLimits((10, 65536)),
}
_MOST_DISKS = 127  # Beside the boot disk.
_IOPS_FOR_EACH_MIB = 4  # Of Hyperdisk Balanced's throughput.


def faults(request: DiskRequest) -> Iterator[str]:
    yield from limit_faults(request, _TYPES)
    iops, _ = speeds(request)
    needed = (request.throughput or 0) * _IOPS_FOR_EACH_MIB
    if request.type == "hyperdisk-balanced" and needed > (iops or 0):
        yield f"A `throughput` of {request.throughput:,} MiB/s needs `iops` of {needed:,} or more."


def speeds(disk: Disk | DiskRequest) -> tuple[int | None, int | None]:
    """Returns the IOPS and throughput. Hyperdisk Balanced's defaults rise with its size, and are billed."""
    if disk.type != "hyperdisk-balanced":
        return disk.iops, disk.throughput
    size = disk.size_gb
    iops = disk.iops or min(500 * size, 3000 + 6 * size if size > 6 else 3000, 160000)
    return iops, disk.throughput or (min(140 + size * 3 // 2, 2400) if size > 6 else 140)


def misfit(disks: Sequence[Disk | DiskRequest], machine_type: str) -> str | None:
    for disk in disks:
        if not series.takes_disk(machine_type, disk.type):
            return (
                f"{machine_type} takes no {disk.type} disk. Use a volume with the `type` "
                f"{series.disk_type(machine_type)}, or another machine type."
            )
    if len(disks) > _MOST_DISKS:
        return f"{machine_type} takes {_MOST_DISKS} disks at most, and a node would get {len(disks)}."
    return None
