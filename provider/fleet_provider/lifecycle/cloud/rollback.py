"""Undoes the launches of an update or a growth that has failed. It knows them by their marks alone."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.operation import Works
from fleet_provider.planning.lock_rules import home_anchor


@asynccontextmanager
async def rolling_back(works: Works) -> AsyncIterator[None]:
    try:
        yield
    except BaseException as error:
        left = await _roll_back(works)
        if left and isinstance(error, FleetError):
            raise FleetError(f"{error}\n{left}") from None
        raise


async def _roll_back(works: Works) -> str:
    """Returns what the user must know besides the failure."""
    estate = works.estate
    if not works.launches and not estate.has_made_something:
        return ""
    try:
        was_overtaken = await works.regain_lock()
        if estate.is_in_doubt or was_overtaken:
            await estate.look_until_settled()
        is_gone = was_overtaken and not home_anchor(estate.holdings)
        # The writer that took over may have finished one of our machines, and now counts on it.
        own = [one.id for one in works.own_machines if is_gone or not (was_overtaken and one.prepared)]
        await works.discard(own)
        if is_gone and not estate.standing:
            await works.remove(list(estate.fixtures.values()))
    except FleetError as error:
        remedy = "The next `pulumi up` or destroy finds those machines, and so does `pulumi-fleet orphans`."
        return f"Undoing the launch failed too. {error}\n{remedy}"
    with suppress(FleetError):
        await works.tidy()
    return f"{works.wish.name} was destroyed or adopted meanwhile." if is_gone else ""
