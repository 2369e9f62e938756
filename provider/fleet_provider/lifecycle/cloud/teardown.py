"""Ends machines and removes what they leave, until we have seen that it is gone."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.gate import Reason, retire
from fleet_provider.lifecycle.cloud.writer import Writer
from fleet_provider.lifecycle.concurrency import each, in_thread, rounds
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.resources import Fixture, Holdings, Machine
from fleet_provider.model.wording import bulleted, counted
from fleet_provider.planning.lock_rules import home_anchor

# Interfaces outlive their machine by a few minutes at most. Past that, something of the user's is in the way.
_IN_USE_SETTLES = 5


async def clear(writer: Writer, reason: Reason) -> None:
    """The anchor goes last, so that whatever is left can always be found."""
    estate, limit = writer.estate, writer.latest.spec.timeouts.delete
    async for _ in rounds(limit):
        await end_machines(writer, None, reason)
        if not estate.is_in_doubt and estate.unlisted <= estate.fixtures.keys():
            await remove_fixtures(writer, list(estate.fixtures.values()), unless_machines=True)
        await estate.look()
        if not estate.holdings and estate.is_settled:
            # The writer's own lock is released after this.
            own = writer.lock.id if writer.lock else None
            stale = [lock for lock in estate.locks if lock.stamp.id in estate.ids and lock.id != own]
            return await remove_fixtures(writer, stale)
    raise FleetError(
        bulleted(f"Still there after {limit:g} s (`timeouts.delete`):", describe(estate.holdings))
    )


async def end_machines(writer: Writer, ids: Collection[str] | None, reason: Reason) -> dict[str, str]:
    """None is all of them. Returns why, by id, for those that the gate spared."""
    estate, limit = writer.estate, writer.latest.spec.timeouts.delete
    spared: dict[str, str] = {}

    def left() -> list[Machine]:
        chosen = (machine for machine in estate.standing if ids is None or machine.id in ids)
        return [machine for machine in chosen if machine.id not in spared]

    # A list that lags still shows these as running. They were checked, and no longer answer.
    asked: set[str] = set()
    async for _ in rounds(limit):
        if not left():
            return spared
        writer.reporter.status(f"ending {counted(len(left()), 'machine')}")
        if alive := [machine for machine in left() if machine.alive]:
            excused = None if reason.excused is None else {*reason.excused, *asked}
            outcome = await retire(writer, alive, "end", replace(reason, excused=excused))
            spared |= outcome.spared
            asked |= {machine.id for machine in alive} - spared.keys() - outcome.refused.keys()
            estate.dismiss(asked)
            if refused := [f"{_name(estate.machines[name])}: {why}" for name, why in outcome.refused.items()]:
                raise FleetError(
                    bulleted("These machines could not be ended, and may still cost money:", refused)
                )
        await estate.look()
        if not left():
            return spared
    raise FleetError(bulleted(f"Still ending after {limit:g} s (`timeouts.delete`):", map(_name, left())))


async def remove_fixtures(
    writer: Writer, fixtures: Sequence[Fixture], *, unless_machines: bool = False
) -> None:
    """With `unless_machines`, it stops early if a late launch turns out to be what still uses one."""
    estate, limit = writer.estate, writer.latest.spec.timeouts.delete
    deadline = time.monotonic() + min(limit, _IN_USE_SETTLES * estate.settle)

    async def remove(fixture: Fixture) -> None:
        async for _ in rounds(limit):
            try:
                await in_thread(estate.clouds[fixture.backend].remove, fixture)
            except CloudError as error:
                if error.kind != "in-use" or time.monotonic() >= deadline:
                    raise
                if unless_machines:
                    await estate.look_if_stale()
                    if estate.standing:
                        return
            else:
                estate.dismiss([fixture.id])
                return

    # The anchors come after the rest, and the home anchor last of all.
    home = home_anchor(estate.holdings)
    for turn in range(3):
        chosen = [fixture for fixture in fixtures if bool(fixture.progress) + (fixture == home) == turn]
        if not chosen or (unless_machines and estate.standing):
            continue
        writer.reporter.status(f"removing the fleet's {', '.join(dict.fromkeys(one.kind for one in chosen))}")
        await writer.fence()
        _, failures = await each(chosen, remove, at_once=16)
        if failures:
            lines = (f"{one.kind} {one.id}: {error}" for one, error in failures.items())
            raise FleetError(bulleted("These could not be removed:", lines))


def describe(holdings: Holdings) -> list[str]:
    fixtures = [f"{one.backend} {one.kind} {one.id} {one.region}".rstrip() for one in holdings.fixtures]
    return [*(_name(machine) for machine in holdings.machines if machine.state != "ended"), *fixtures]


def _name(machine: Machine) -> str:
    return f"{machine.stamp.fleet}-{machine.num} ({machine.id} in {machine.zone})"
