"""Chooses the size of a boot disk, on any cloud."""

import math

from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.spec import Range

_LARGEST_GB = 64 * 1024  # Of gp3, pd-balanced and hyperdisk-balanced alike.


def boot_disk_gb(image: str, least_gb: int, wanted: Range) -> int:
    """Returns the smallest size that `resources.disk` allows and that holds the image."""
    size = max(least_gb, math.ceil(wanted.min or 0))
    if size not in wanted:
        why = f"{image} needs {least_gb} or more whole GB. Widen `resources.disk` from {wanted} GB."
        raise CloudError("request", "DiskTooSmall", why)
    if size > _LARGEST_GB:
        why = f"`resources.disk` asks for {size:,} GB, and a boot disk has {_LARGEST_GB:,} at most."
        raise CloudError("request", "DiskTooLarge", why)
    return size
