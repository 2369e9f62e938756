"""Ends machines and removes what they leave, until we have seen that it is gone."""

import time
from collections.abc import Collection, Sequence

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.estate import Estate, by_backend
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.waiting import each, in_thread, rounds
from fleet_provider.planning.holdings import Fixture, Holdings, Machine
from fleet_provider.planning.refusals import CloudError
from fleet_provider.planning.wording import bulleted, counted

# Interfaces outlive their machine by a few minutes at most. Past that, something of the user's is in the way.
_IN_USE_SETTLES = 5


async def clear(estate: Estate, limit: float, reporter: Reporter) -> None:
    """The anchor goes last, so that whatever is left can always be found."""
    async for _ in rounds(limit):
        await end_machines(estate, None, limit, reporter)
        if not estate.is_in_doubt and estate.unlisted <= estate.fixtures.keys():
            await remove_fixtures(estate, list(estate.fixtures.values()), limit, reporter)
        await estate.look()
        if not estate.holdings and estate.is_settled:
            return
    raise FleetError(
        bulleted(f"Still there after {limit:g} s (`timeouts.delete`):", describe(estate.holdings))
    )


async def end_machines(estate: Estate, ids: Collection[str] | None, limit: float, reporter: Reporter) -> None:
    """None is all of them."""

    def left() -> list[Machine]:
        return [machine for machine in estate.standing if ids is None or machine.id in ids]

    async for _ in rounds(limit):
        if not left():
            return
        reporter.status(f"ending {counted(len(left()), 'machine')}")
        await _terminate(estate, [machine for machine in left() if machine.alive])
        await estate.look()
        if not left():
            return
    raise FleetError(bulleted(f"Still ending after {limit:g} s (`timeouts.delete`):", map(_name, left())))


async def remove_fixtures(
    estate: Estate, fixtures: Sequence[Fixture], limit: float, reporter: Reporter
) -> None:
    deadline = time.monotonic() + min(limit, _IN_USE_SETTLES * estate.settle)

    async def remove(fixture: Fixture) -> None:
        async for _ in rounds(limit):
            try:
                await in_thread(estate.clouds[fixture.backend].remove, fixture)
            except CloudError as error:
                if error.kind != "in-use" or time.monotonic() >= deadline:
                    raise
            else:
                estate.dismiss([fixture.id])
                return

    for is_anchor in (False, True):
        if chosen := [fixture for fixture in fixtures if bool(fixture.progress) == is_anchor]:
            reporter.status(f"removing the fleet's {', '.join(dict.fromkeys(one.kind for one in chosen))}")
        _, failures = await each(chosen, remove, at_once=16)
        if failures:
            lines = (f"{one.kind} {one.id}: {error}" for one, error in failures.items())
            raise FleetError(bulleted("These could not be removed:", lines))


def describe(holdings: Holdings) -> list[str]:
    fixtures = [f"{one.backend} {one.kind} {one.id} {one.region}".rstrip() for one in holdings.fixtures]
    return [*(_name(machine) for machine in holdings.machines if machine.state != "ended"), *fixtures]


async def _terminate(estate: Estate, machines: Sequence[Machine]) -> None:
    backends = {name: part.machines for name, part in by_backend(Holdings(tuple(machines))).items()}
    answers, failures = await each(
        backends, lambda one: in_thread(estate.clouds[one].terminate, backends[one])
    )
    refused = {name: why for answer in answers.values() for name, why in answer.items()}
    refused |= {
        machine.id: str(error) for backend, error in failures.items() for machine in backends[backend]
    }
    estate.dismiss([machine.id for machine in machines if machine.id not in refused])
    if refused:
        lines = (f"{_name(machine)}: {refused[machine.id]}" for machine in machines if machine.id in refused)
        raise FleetError(bulleted("These machines could not be ended, and may still cost money:", lines))


def _name(machine: Machine) -> str:
    return f"{machine.stamp.fleet}-{machine.num} ({machine.id} in {machine.zone})"
