"""Takes over or removes what earlier creates have left under a fleet's name or owner."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import in_use_check
from fleet_provider.lifecycle.cloud import teardown
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.gate import Reason
from fleet_provider.lifecycle.cloud.operation import Operation
from fleet_provider.lifecycle.cloud.tracker import ResourceTracker, resources_in
from fleet_provider.lifecycle.cloud.writer import Writer
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.failures import left_elsewhere
from fleet_provider.lifecycle.store.journal import record_event
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Progress
from fleet_provider.model.record import FleetRecord, Scope
from fleet_provider.planning.launch.scopes import widened
from fleet_provider.planning.ownership import (
    STILL_RUNNING,
    EarlierCreate,
    judge_resources,
    refusal,
    silence_needed,
)
from fleet_provider.spec import CloudSpec


def unsaved(spec: CloudSpec) -> Reason:
    """The reason to end machines that no state has. Their key may be lost, so only visible work counts."""
    return Reason(in_use_check.OVERRIDE, forced=in_use_check.is_forced(spec), excused=None)


async def clear_unsaved(writer: Writer) -> None:
    """Removes a fleet that no state has. A node in use fails this, but only after all others have ended."""
    reason = unsaved(writer.record.spec)
    await teardown.end_machines(writer, None, replace(reason, remedy=""))
    await teardown.clear(writer, reason)


async def where_to_search(operation: Operation, tried: Sequence[Scope]) -> tuple[Scope, ...]:
    """Returns our scopes and those of earlier attempts, as the program may have changed since."""
    scopes = widened(operation.tracker.scopes, tried)
    accounts = {(scope.backend, scope.account) for scope in scopes}
    others = [scope for scope in tried if (scope.backend, scope.account) not in accounts]
    open_to_us, closed = await each(
        others, lambda scope: operation.tracker.clouds.verify([scope], operation.desired.name)
    )
    if closed:
        operation.reporter.warn(left_elsewhere(f"{scope.backend} {scope.account}" for scope in closed))
    firsts = {scope.backend: scope for scope in open_to_us}
    return (*scopes, *widened(list(firsts.values()), tried))


async def find_earlier(
    clouds: Clouds,
    desired: DesiredFleet[CloudSpec],
    scopes: Sequence[Scope],
    former: str | None,
    own: str = "",
) -> tuple[EarlierCreate, ...]:
    seen = (await resources_in(clouds, scopes, None)).without_locks()
    return judge_resources(
        desired, seen.of(*(ownership.id for ownership in seen.ownerships if ownership.id != own)), former
    )


async def await_silence(
    operation: Operation, earlier: Sequence[EarlierCreate], scopes: Sequence[Scope], former: str | None
) -> Sequence[EarlierCreate]:
    """Waits until unfinished creates are surely dead, and returns them. Raises for another's fleet."""
    desired = operation.desired
    _refuse(desired, earlier)
    if not (wait := silence_needed(_signs(earlier), time.time(), desired.spec)):
        return earlier
    operation.reporter.status(f"an earlier create did not finish; watching it for {wait:g} s")
    await asyncio.sleep(wait)
    later = await find_earlier(
        operation.tracker.clouds, desired, scopes, former, operation.tracker.ownership.id
    )
    _refuse(desired, later)
    if _signs(later) - _signs(earlier):
        raise FleetError(STILL_RUNNING.format(fleet=desired.name))
    # What the second look lacks may only be lagging.
    names = {create.ownership.fleet for create in later}
    return [*later, *(create for create in earlier if create.ownership.fleet not in names)]


async def clear_unusable(
    operation: Operation, earlier: Sequence[EarlierCreate], scopes: Sequence[Scope]
) -> list[EarlierCreate]:
    """Removes the earlier creates that we cannot use, and returns the rest."""
    keepable = [create for create in earlier if _can_keep(operation, create)]
    for create in earlier:
        if create not in keepable:
            await _clear(operation, create, scopes)
    return keepable


async def take_over(operation: Operation, earlier: EarlierCreate) -> None:
    tracker = operation.tracker
    operation.reporter.status("taking over the machines of an unfinished create")
    tracker.ids |= _ids(earlier)
    tracker.add(earlier.resources, listed=True)
    await tracker.set_ownership(tracker.ownership)
    _record_gone(operation, earlier, "a later create took it over")
    await operation.beat(int(time.time()))


def _can_keep(operation: Operation, earlier: EarlierCreate) -> bool:
    """Whether its machines were launched as we would launch them now."""
    machines, ours = earlier.resources.alive, operation.progress
    reachable = {(scope.backend, region) for scope in operation.tracker.scopes for region in scope.regions}
    return (
        (earlier.kind, earlier.ownership.fleet) == ("unfinished", operation.desired.name)
        and bool(machines)
        and all((sign.applied, sign.login) == (ours.applied, ours.login) for sign in _signs([earlier]))
        and all((machine.backend, machine.region) in reachable for machine in machines)
    )


async def _clear(operation: Operation, earlier: EarlierCreate, scopes: Sequence[Scope]) -> None:
    timeouts = operation.spec.timeouts
    leftovers = ResourceTracker(operation.tracker.clouds, scopes, earlier.ownership, timeouts.settle)
    leftovers.ids |= _ids(earlier)
    leftovers.add(earlier.resources, listed=True)
    record = replace(operation.record, desired=replace(operation.desired, name=earlier.ownership.fleet))
    try:
        await clear_unsaved(Writer(record, leftovers, operation.reporter))
    except FleetError as error:
        raise FleetError(
            f"What an earlier create of {earlier.ownership.fleet} left must go first. {error}\n"
            "Nothing new was launched. Run `pulumi up` again, or remove it with `pulumi-fleet orphans`."
        ) from None
    _record_gone(operation, earlier, "a later create ended what it had left")
    # A launch that its run had begun may still land.
    operation.tracker.ids |= _ids(earlier)


def _record_gone(operation: Operation, earlier: EarlierCreate, how: str) -> None:
    """Tells the journal, or `cost` would count the machines of a failed rollback for ever."""
    for ownership in earlier.resources.ownerships:
        record_event(
            FleetRecord(replace(operation.desired, name=ownership.fleet), ownership.id, ""),
            "gone",
            detail=how,
        )


def _ids(earlier: EarlierCreate) -> set[str]:
    return {ownership.id for ownership in earlier.resources.ownerships}


def _refuse(desired: DesiredFleet[CloudSpec], earlier: Sequence[EarlierCreate]) -> None:
    if refused := [refusal(desired, create) for create in earlier if create.is_refused]:
        raise FleetError("\n".join(refused))


def _signs(earlier: Sequence[EarlierCreate]) -> set[Progress]:
    anchors = (
        anchor for create in earlier if create.kind == "unfinished" for anchor in create.resources.anchors
    )
    return {anchor.progress for anchor in anchors if anchor.progress}
