"""Ends machines and removes what they leave, until we have seen that it is gone."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.gate import Reason, drained, retire
from fleet_provider.lifecycle.cloud.writer import Writer
from fleet_provider.lifecycle.concurrency import each, in_thread, rounds
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.resources import CloudResources, Machine, SupportResource
from fleet_provider.model.wording import bulleted, counted
from fleet_provider.planning.lock_rules import home_anchor

# Interfaces outlive their machine by a few minutes at most. Past that, something of the user's is in the way.
_IN_USE_SETTLES = 5


async def clear(writer: Writer, reason: Reason) -> None:
    """Removes all of the fleet. The anchor goes last, so that whatever is left can always be found."""
    tracker, limit = writer.tracker, writer.latest.spec.timeouts.delete
    async for _ in rounds(limit):
        await end_machines(writer, None, reason)
        if writer.is_destroy and await writer.is_launching():
            writer.reporter.status("waiting for a launch that another command began")
            tracker.distrust_lists()
        if not tracker.is_in_doubt and tracker.unlisted <= tracker.support_resources.keys():
            await remove_support_resources(
                writer, list(tracker.support_resources.values()), unless_machines=True
            )
        await tracker.look()
        if not tracker.resources and tracker.is_settled:
            # The writer's own lock is released after this.
            own = writer.lock.id if writer.lock else None
            stale = [lock for lock in tracker.locks if lock.ownership.id in tracker.ids and lock.id != own]
            return await remove_support_resources(writer, stale)
    raise FleetError(
        bulleted(f"Still there after {limit:g} s (`timeouts.delete`):", describe(tracker.resources))
    )


async def end_machines(writer: Writer, ids: Collection[str] | None, reason: Reason) -> dict[str, str]:
    """Ends those machines, or with None all. Returns why, by id, for those that the gate spared."""
    async with drained(writer, reason):
        return await _end_machines(writer, ids, reason)


async def _end_machines(writer: Writer, ids: Collection[str] | None, reason: Reason) -> dict[str, str]:
    tracker, limit = writer.tracker, writer.latest.spec.timeouts.delete
    spared: dict[str, str] = {}

    def left() -> list[Machine]:
        chosen = (machine for machine in tracker.standing if ids is None or machine.id in ids)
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
            tracker.dismiss(asked)
            if refused := [
                f"{_name(tracker.machines[name])}: {why}" for name, why in outcome.refused.items()
            ]:
                raise FleetError(
                    bulleted("These machines could not be ended, and may still cost money:", refused)
                )
        await tracker.look()
        if not left():
            return spared
    raise FleetError(bulleted(f"Still ending after {limit:g} s (`timeouts.delete`):", map(_name, left())))


async def remove_support_resources(
    writer: Writer, resources: Sequence[SupportResource], *, unless_machines: bool = False
) -> None:
    """Removes them, the anchors last. With `unless_machines`, it stops if a late machine turns up."""
    tracker, limit = writer.tracker, writer.latest.spec.timeouts.delete
    deadline = time.monotonic() + min(limit, _IN_USE_SETTLES * tracker.settle)

    async def remove(resource: SupportResource) -> None:
        async for _ in rounds(limit):
            try:
                await in_thread(tracker.clouds[resource.backend].remove, resource)
            except CloudError as error:
                if error.kind != "in-use" or time.monotonic() >= deadline:
                    raise
                if unless_machines:
                    await tracker.look_if_stale()
                    if tracker.standing:
                        return
            else:
                tracker.dismiss([resource.id])
                return

    # The anchors come after the rest, and the home anchor last of all.
    home = home_anchor(tracker.resources)
    for turn in range(3):
        chosen = [resource for resource in resources if bool(resource.progress) + (resource == home) == turn]
        if not chosen or (unless_machines and tracker.standing):
            continue
        kinds = dict.fromkeys(resource.kind for resource in chosen)
        writer.reporter.status(f"removing the fleet's {', '.join(kinds)}")
        await writer.fence()
        _, failures = await each(chosen, remove, at_once=16)
        if failures:
            lines = (f"{resource.kind} {resource.id}: {error}" for resource, error in failures.items())
            raise FleetError(bulleted("These could not be removed:", lines))


def describe(held: CloudResources) -> list[str]:
    """Returns a line for each thing that still exists."""
    machines = [_name(machine) for machine in held.machines if machine.state != "ended"]
    rest = [f"{item.backend} {item.kind} {item.id} {item.region}".rstrip() for item in held.support_resources]
    return machines + rest


def _name(machine: Machine) -> str:
    return f"{machine.ownership.fleet}-{machine.num} ({machine.id} in {machine.zone})"
