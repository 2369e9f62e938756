"""Undoes the launches of an update or a growth that has failed. It knows them by their marks alone."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.gate import Reason
from fleet_provider.lifecycle.cloud.operation import Operation
from fleet_provider.planning.lock_rules import home_anchor


@asynccontextmanager
async def rolling_back(operation: Operation) -> AsyncIterator[None]:
    try:
        yield
    except BaseException as error:
        left = await _roll_back(operation)
        if left and isinstance(error, FleetError):
            raise FleetError(f"{error}\n{left}") from None
        raise


async def _roll_back(operation: Operation) -> str:
    """Returns what the user must know besides the failure."""
    tracker = operation.tracker
    if not operation.launches and not tracker.has_made_something:
        return ""
    try:
        was_overtaken = await operation.regain_lock()
        if tracker.is_in_doubt or was_overtaken:
            await tracker.look_until_settled()
        is_gone = was_overtaken and not home_anchor(tracker.resources)
        # The writer that took over may have finished one of our machines, and now counts on it.
        spares_prepared = was_overtaken and not is_gone
        own = [machine.id for machine in operation.own_machines if not (spares_prepared and machine.prepared)]
        await operation.discard(own, Reason(excused=own))
        if is_gone and not tracker.standing:
            await operation.remove(list(tracker.support_resources.values()))
    except FleetError as error:
        remedy = "The next `pulumi up` or destroy finds those machines, and so does `pulumi-fleet orphans`."
        return f"Undoing the launch failed too. {error}\n{remedy}"
    if operation.lock:
        with suppress(FleetError):
            await operation.tidy()
    return f"{operation.desired.name} was destroyed or adopted meanwhile." if is_gone else ""
