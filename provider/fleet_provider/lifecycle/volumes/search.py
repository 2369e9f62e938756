"""Finds volumes by their tags alone."""

from collections.abc import Sequence

from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.concurrency import each, in_thread
from fleet_provider.model.record import Scope
from fleet_provider.model.volumes import Disk
from fleet_provider.model.wording import some


async def volumes_in(clouds: Clouds, scopes: Sequence[Scope]) -> tuple[list[Disk], dict[str, str]]:
    """Returns every volume that a `Volume` made, and the error for each place that could not be searched."""
    found, failures = await each(
        scopes,
        lambda scope: in_thread(clouds[scope.backend].volumes.list_ours, scope.regions, None),
        at_once=8,
    )
    # A missing right fails in every region, and one message is enough for that.
    places: dict[tuple[str, str], list[str]] = {}
    for scope, error in failures.items():
        places.setdefault((scope.backend, str(error)), []).extend(scope.regions)
    unsearched = {
        f"volumes in {backend} {some(regions, 3)}": why for (backend, why), regions in places.items()
    }
    return [disk for disks in found.values() for disk in disks], unsearched
