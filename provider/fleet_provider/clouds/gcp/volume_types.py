"""What each type of disk takes, and which machines take it."""

from collections.abc import Iterator, Sequence

from fleet_provider.clouds.gcp import series
from fleet_provider.clouds.volume_rules import TypeLimits, limit_faults
from fleet_provider.model.volumes import Disk, DiskRequest

_TYPES = {
    "hyperdisk-balanced": TypeLimits((4, 65536), (3000, 160000), (140, 2400), iops_per_gb=500),
    "hyperdisk-extreme": TypeLimits((64, 65536), (128, 350000), iops_per_gb=1200),
    "hyperdisk-ml": TypeLimits((4, 65536), throughput=(400, 2097152)),
    "hyperdisk-throughput": TypeLimits((2048, 32768), throughput=(20, 2400)),
    "pd-balanced": TypeLimits((10, 65536)),
    "pd-extreme": TypeLimits((500, 65536), (2500, 120000)),
    "pd-ssd": TypeLimits((10, 65536)),
    "pd-standard": TypeLimits((10, 65536)),
}
_MOST_DISKS = 127  # Beside the boot disk.
_IOPS_FOR_EACH_MIB, _MOST_IOPS_FOR_EACH_MIB = 4, 256  # Of Hyperdisk Balanced's throughput.


def faults(request: DiskRequest) -> Iterator[str]:
    yield from limit_faults(request, _TYPES)
    if request.type == "hyperdisk-balanced" and (throughput := request.throughput):
        iops = speeds(request)[0] or 0
        if (needed := throughput * _IOPS_FOR_EACH_MIB) > iops:
            yield f"A `throughput` of {throughput:,} MiB/s needs `iops` of {needed:,} or more."
        if 140 <= throughput < (least := iops // _MOST_IOPS_FOR_EACH_MIB):
            yield f"With {iops:,} IOPS, `throughput` must be {least:,} MiB/s or more."


def speeds(disk: Disk | DiskRequest) -> tuple[int | None, int | None]:
    """Returns the IOPS and throughput. A Hyperdisk's defaults rise with its size, and are billed."""
    size = disk.size_gb
    balanced = (min(3000 + 6 * size, 160000), min(140 + size * 3 // 2, 2400))
    iops, throughput = {
        "hyperdisk-balanced": balanced if size > 6 else (500 * size, 140),
        "hyperdisk-extreme": (min(100 * size, 350000), None),
        "hyperdisk-ml": (None, max(24 * size, 400)),
        "hyperdisk-throughput": (None, min(90 * size // 1024, 2400)),
    }.get(disk.type, (None, None))
    return disk.iops or iops, disk.throughput or throughput


def misfit(disks: Sequence[Disk | DiskRequest], machine_type: str) -> str | None:
    for disk in disks:
        if not series.takes_disk(machine_type, disk.type):
            kind = series.disk_type(machine_type)
            return (
                f'{machine_type} takes no {disk.type} disk. Write type="{kind}" in the Volume. If it '
                "exists already, declare a second one from a snapshot of it."
            )
    if len(disks) > _MOST_DISKS:
        return f"{machine_type} takes {_MOST_DISKS} disks at most, and a node would get {len(disks)}."
    return None
