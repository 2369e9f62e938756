"""Deals with what earlier creates have left under a fleet's name or owner."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import guard
from fleet_provider.lifecycle.cloud import teardown
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.gate import Reason
from fleet_provider.lifecycle.cloud.operation import Works
from fleet_provider.lifecycle.cloud.tracker import Estate, holdings_in
from fleet_provider.lifecycle.cloud.writer import Writer
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.failures import left_elsewhere
from fleet_provider.lifecycle.store.journal import record_event
from fleet_provider.model.desired import Wish
from fleet_provider.model.identity import Progress
from fleet_provider.model.record import Record, Scope
from fleet_provider.planning.launch.scopes import widened
from fleet_provider.planning.ownership import STILL_RUNNING, Earlier, judge_holdings, refusal, silence_needed
from fleet_provider.spec import CloudSpec


def unsaved(spec: CloudSpec) -> Reason:
    """The reason to end machines that no state has. Their key may be lost, so only visible work counts."""
    return Reason(guard.OVERRIDE, forced=guard.is_forced(spec), excused=None)


async def where_to_search(works: Works, tried: Sequence[Scope]) -> tuple[Scope, ...]:
    """The program may have moved on since the attempts that used `tried`, even to another cloud."""
    scopes = widened(works.estate.scopes, tried)
    accounts = {(scope.backend, scope.account) for scope in scopes}
    others = [scope for scope in tried if (scope.backend, scope.account) not in accounts]
    open_to_us, closed = await each(others, lambda one: works.estate.clouds.verify([one], works.wish.name))
    if closed:
        works.reporter.warn(left_elsewhere(f"{scope.backend} {scope.account}" for scope in closed))
    firsts = {scope.backend: scope for scope in open_to_us}
    return (*scopes, *widened(list(firsts.values()), tried))


async def find_earlier(
    clouds: Clouds, wish: Wish[CloudSpec], scopes: Sequence[Scope], former: str | None, own: str = ""
) -> tuple[Earlier, ...]:
    seen = (await holdings_in(clouds, scopes, None)).without_locks()
    return judge_holdings(wish, seen.of(*(stamp.id for stamp in seen.stamps if stamp.id != own)), former)


async def await_silence(
    works: Works, earlier: Sequence[Earlier], scopes: Sequence[Scope], former: str | None
) -> Sequence[Earlier]:
    """Refuses what is not ours to take. Returns the rest, as it is after the wait."""
    wish = works.wish
    _refuse(wish, earlier)
    if not (wait := silence_needed(_signs(earlier), time.time(), wish.spec)):
        return earlier
    works.reporter.status(f"an earlier create did not finish; watching it for {wait:g} s")
    await asyncio.sleep(wait)
    later = await find_earlier(works.estate.clouds, wish, scopes, former, works.estate.stamp.id)
    _refuse(wish, later)
    if _signs(later) - _signs(earlier):
        raise FleetError(STILL_RUNNING.format(fleet=wish.name))
    # What the second look lacks may only be lagging.
    names = {one.stamp.fleet for one in later}
    return [*later, *(one for one in earlier if one.stamp.fleet not in names)]


async def clear_unusable(works: Works, earlier: Sequence[Earlier], scopes: Sequence[Scope]) -> list[Earlier]:
    """Returns the rest. What this fails to end carries another id, so it is no part of our rollback."""
    keepable = [one for one in earlier if _can_keep(works, one)]
    for one in earlier:
        if one not in keepable:
            await _clear(works, one, scopes)
    return keepable


async def take_over(works: Works, earlier: Earlier) -> None:
    estate = works.estate
    works.reporter.status("taking over the machines of an unfinished create")
    estate.ids |= _ids(earlier)
    estate.add(earlier.holdings, listed=True)
    await estate.restamp(estate.stamp)
    _close_books(works, earlier, "a later create took it over")
    await works.beat(int(time.time()))


def _can_keep(works: Works, earlier: Earlier) -> bool:
    """Whether its machines were launched as we would launch them now."""
    machines, ours = earlier.holdings.alive, works.progress
    reachable = {(scope.backend, region) for scope in works.estate.scopes for region in scope.regions}
    return (
        (earlier.kind, earlier.stamp.fleet) == ("unfinished", works.wish.name)
        and bool(machines)
        and all((sign.applied, sign.login) == (ours.applied, ours.login) for sign in _signs([earlier]))
        and all((machine.backend, machine.region) in reachable for machine in machines)
    )


async def _clear(works: Works, earlier: Earlier, scopes: Sequence[Scope]) -> None:
    timeouts = works.spec.timeouts
    leftovers = Estate(works.estate.clouds, scopes, earlier.stamp, timeouts.settle)
    leftovers.ids |= _ids(earlier)
    leftovers.add(earlier.holdings, listed=True)
    record = replace(works.record, wish=replace(works.wish, name=earlier.stamp.fleet))
    try:
        await teardown.clear(Writer(record, leftovers, works.reporter), unsaved(works.spec))
    except FleetError as error:
        raise FleetError(
            f"What an earlier create of {earlier.stamp.fleet} left must go first. {error}\n"
            "Nothing new was launched. Run `pulumi up` again, or remove it with `pulumi-fleet orphans`."
        ) from None
    _close_books(works, earlier, "a later create ended what it had left")
    # A launch that its run had begun may still land.
    works.estate.ids |= _ids(earlier)


def _close_books(works: Works, earlier: Earlier, how: str) -> None:
    """Or the machines that a failed rollback left would count in `cost` for ever."""
    for stamp in earlier.holdings.stamps:
        record_event(Record(replace(works.wish, name=stamp.fleet), stamp.id, ""), "gone", detail=how)


def _ids(earlier: Earlier) -> set[str]:
    return {stamp.id for stamp in earlier.holdings.stamps}


def _refuse(wish: Wish[CloudSpec], earlier: Sequence[Earlier]) -> None:
    if refused := [refusal(wish, one) for one in earlier if one.is_refused]:
        raise FleetError("\n".join(refused))


def _signs(earlier: Sequence[Earlier]) -> set[Progress]:
    anchors = (anchor for one in earlier if one.kind == "unfinished" for anchor in one.holdings.anchors)
    return {anchor.progress for anchor in anchors if anchor.progress}
