"""Removes what a selftest has made, and then searches for leftovers."""

import asyncio
from dataclasses import dataclass, replace

from fleet_provider.actions.selftest.trial import Trial
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.teardown import describe
from fleet_provider.lifecycle.concurrency import rounds
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.resources import CloudResources
from fleet_provider.spec import CloudSpec

_TRIES = 3


@dataclass(frozen=True)
class Leftovers:
    """A fleet of which something is left, or may be. The field names are the keys of `--json`."""

    fleet: str
    found: tuple[str, ...] | None
    """None if the cloud could not be searched."""
    error: str


async def clean_up(trial: Trial) -> Leftovers | None:
    """Returns None only if a search has shown that nothing of the fleet is left. It never raises."""
    failure = ""
    for number in range(_TRIES):
        await asyncio.sleep(number * trial.timeouts.settle / 6)
        try:
            if await _remove_all(trial):
                Pending.of_create(trial.desired).end()
                return None
        except Exception as error:
            failure = explained(error)
    try:
        held = await _search(trial)
    except Exception as error:
        return Leftovers(trial.desired.name, None, explained(error))
    # A delete that never finished knew of machines that a lagging list may lack.
    if not held and trial.saved:
        return Leftovers(trial.desired.name, None, failure)
    return Leftovers(trial.desired.name, tuple(describe(held)), failure) if held else None


def explained(error: BaseException) -> str:
    return str(error) if isinstance(error, FleetError) else f"Unexpected {type(error).__name__}: {error}"


async def _remove_all(trial: Trial) -> bool:
    """Returns whether its search found nothing to remove."""
    if trial.saved:
        await trial.delete(_forced(trial.saved))
        trial.saved = None
    held = await _search(trial)
    for ownership in held.ownerships:
        await trial.delete(_forced(FleetRecord(trial.desired, ownership.id, "", scopes=trial.planned.scopes)))
    return not held


async def _search(trial: Trial) -> CloudResources:
    trial.reporter.status(f"searching for leftovers of {trial.desired.name}")
    await trial.clouds.verify(trial.planned.scopes, trial.desired.name)
    # A step that failed may have made something that the lists do not show yet.
    async for _ in rounds(0 if trial.is_destroyed else trial.timeouts.settle, longest_pause=10):
        if held := await trial.held():
            break
    return held


def _forced(record: FleetRecord[CloudSpec]) -> FleetRecord[CloudSpec]:
    """The only work on these nodes is our own job, and a node that does not let us in must go too."""
    spec = record.spec.model_copy(update={"force_destroy": True})
    return replace(record, desired=replace(record.desired, spec=spec))
