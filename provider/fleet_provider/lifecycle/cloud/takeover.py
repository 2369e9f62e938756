"""Deals with what earlier creates have left under a fleet's name or owner."""

import asyncio
import time
from collections.abc import Sequence

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud import teardown
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.estate import Estate, holdings_in
from fleet_provider.lifecycle.cloud.works import Works
from fleet_provider.lifecycle.failures import left_elsewhere
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.waiting import each
from fleet_provider.planning.holdings import Holdings
from fleet_provider.planning.identity import Progress, Stamp
from fleet_provider.planning.ownership import STILL_RUNNING, Earlier, judge_holdings, refusal, silence_needed
from fleet_provider.planning.record import Scope
from fleet_provider.planning.scopes import widened
from fleet_provider.planning.wish import Wish
from fleet_provider.spec import CloudSpec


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
    seen = await holdings_in(clouds, scopes, None)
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


async def take_over(works: Works, earlier: Earlier, scopes: Sequence[Scope]) -> None:
    """Keeps the machines if they were launched as we would launch them now, and ends them otherwise."""
    held, estate, ours = earlier.holdings, works.estate, works.progress
    ids = {stamp.id for stamp in held.stamps}
    reachable = {(scope.backend, region) for scope in estate.scopes for region in scope.regions}
    is_same = all((sign.applied, sign.login) == (ours.applied, ours.login) for sign in _signs([earlier]))
    is_near = all((machine.backend, machine.region) in reachable for machine in held.alive)
    if (
        earlier.kind == "unfinished"
        and earlier.stamp.fleet == works.wish.name
        and held.alive
        and is_same
        and is_near
    ):
        works.reporter.status("taking over the machines of an unfinished create")
        estate.ids |= ids
        estate.add(held, listed=True)
        await estate.restamp(estate.stamp)
        await works.beat(int(time.time()))
        return
    await clear(estate.clouds, scopes, earlier.stamp, held, works.spec, works.reporter)
    # A launch that its run had begun may still land.
    estate.ids |= ids


async def clear(
    clouds: Clouds, scopes: Sequence[Scope], stamp: Stamp, held: Holdings, spec: CloudSpec, reporter: Reporter
) -> None:
    leftovers = Estate(clouds, scopes, stamp, spec.timeouts.settle)
    leftovers.ids |= {one.id for one in held.stamps}
    leftovers.add(held, listed=True)
    await teardown.clear(leftovers, spec.timeouts.delete, reporter)


def _refuse(wish: Wish[CloudSpec], earlier: Sequence[Earlier]) -> None:
    if refused := [refusal(wish, one) for one in earlier if one.is_refused]:
        raise FleetError("\n".join(refused))


def _signs(earlier: Sequence[Earlier]) -> set[Progress]:
    anchors = (anchor for one in earlier if one.kind == "unfinished" for anchor in one.holdings.anchors)
    return {anchor.progress for anchor in anchors if anchor.progress}
