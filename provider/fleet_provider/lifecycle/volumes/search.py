"""Finds volumes and their final snapshots by their tags alone."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.concurrency import each, in_thread
from fleet_provider.model.record import Scope
from fleet_provider.model.volumes import Disk, FinalSnapshot
from fleet_provider.model.wording import some

T = TypeVar("T")


async def volumes_in(clouds: Clouds, scopes: Sequence[Scope]) -> tuple[list[Disk], dict[str, str]]:
    """Returns every volume that a `Volume` made, and the error for each place that could not be searched."""
    return await _search("volumes", scopes, lambda at: clouds[at.backend].volumes.list_ours(at.regions, None))


async def snapshots_in(clouds: Clouds, scopes: Sequence[Scope]) -> tuple[list[FinalSnapshot], dict[str, str]]:
    return await _search(
        "snapshots", scopes, lambda at: clouds[at.backend].volumes.list_final_snapshots(at.regions)
    )


async def _search(
    what: str, scopes: Sequence[Scope], ask: Callable[[Scope], Sequence[T]]
) -> tuple[list[T], dict[str, str]]:
    found, failures = await each(scopes, lambda scope: in_thread(ask, scope), at_once=8)
    # A missing right fails in every region, and one message is enough for that.
    places: dict[tuple[str, str], list[str]] = {}
    for scope, error in failures.items():
        places.setdefault((scope.backend, str(error)), []).extend(scope.regions)
    unsearched = {
        f"{what} in {backend} {some(regions, 3)}": why for (backend, why), regions in places.items()
    }
    return [item for items in found.values() for item in items], unsearched
