"""Tries the assumptions that we make of every cloud. Each returns what it saw, or raises."""

import time

from fleet_provider.actions.selftest.trial import Trial, new_holder
from fleet_provider.clouds.assumptions import Assumption, Subject, require
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.writer import tagged
from fleet_provider.lifecycle.concurrency import in_thread, rounds
from fleet_provider.model.resources import SupportResource
from fleet_provider.planning.launch.failed_nodes import reservation_fault
from fleet_provider.planning.lock_rules import home_anchor

# A writer that has lost the lock should learn so well within the default `timeouts.takeover`.
_PROMPT_SECONDS = 30


class NotTried(Exception):
    """The cloud did not bring about the case that a check is for."""


async def host_keys(trial: Trial) -> str:
    seconds, limit = trial.seconds_to_keys or 0.0, trial.timeouts.ready
    seen = f"The cloud showed host keys within {seconds:.0f} s of the create's start."
    require(seconds <= limit / 2, f"{seen} That is over half of `timeouts.ready`, {limit:g} s. Raise that.")
    return seen


async def lock_ids(trial: Trial) -> str:
    """A writer that has lost the lock must find that out, and must not harm its successor's lock."""
    cloud, lost = trial.cloud, await _own_lock(trial)
    await in_thread(cloud.remove, lost)
    successor = await _own_lock(trial)
    try:
        assert lost.holder and successor.holder
        require(successor.id != lost.id, "A new lock got the id of the deleted one.")
        began = time.monotonic()
        is_renewed = await in_thread(cloud.renew_lock, lost, lost.holder)
        seconds = time.monotonic() - began
        require(not is_renewed, "The cloud accepted a write to the id of a deleted lock.")
        require(seconds <= _PROMPT_SECONDS, f"A write to a deleted lock took {seconds:.0f} s to fail.")
        await in_thread(cloud.remove, lost)
        require(
            await in_thread(cloud.renew_lock, successor, successor.holder),
            "A lock that exists cannot be written by its id, or went with the delete of an earlier one.",
        )
    finally:
        await in_thread(cloud.remove, successor)
    return f"A write to a deleted lock fails in {seconds:.1f} s, and spares the next lock."


async def list_lag(trial: Trial) -> str:
    lock = await _own_lock(trial)
    try:
        appeared = await _seconds_until(trial, lock, is_listed=True)
    finally:
        await in_thread(trial.cloud.remove, lock)
    left = await _seconds_until(trial, lock, is_listed=False)
    return f"A new firewall is listed within {appeared:.1f} s, and a deleted one leaves within {left:.1f} s."


async def placement_group(trial: Trial) -> str:
    cloud, offer = trial.cloud, trial.record.nodes[0].offer
    assert offer
    arguments = trial.record.ownership, tagged(trial.desired), offer
    group = await in_thread(cloud.make_group, *arguments)
    again = await in_thread(cloud.make_group, *arguments)
    require(again.id == group.id, "A second request for the same placement group made another.")
    await _seconds_until(trial, group, is_listed=True)
    for _ in range(2):
        await in_thread(cloud.remove, group)
    await _seconds_until(trial, group, is_listed=False)
    return "A placement group can be made twice and deleted twice, as a rerun would do."


async def spot_numbers(trial: Trial) -> str:
    machines = (await trial.listed(trial.planned.size)).alive
    require(all(machine.spot for machine in machines), "The cloud does not list the machines as spot.")
    if len(machines) < 2 or len({machine.launch for machine in machines}) > 1:
        raise NotTried("The machines did not come from one launch.")
    # These are the numbers that the machines find for themselves. Our tags are right in any case.
    nums = sorted(
        machine.num if machine.launch_index is None else machine.launch_index for machine in machines
    )
    require(
        nums == list(range(len(machines))),
        f'One spot launch gave its machines the numbers {nums}. Use readiness="ssh" for spot fleets.',
    )
    return "One spot launch gives each machine its own number."


async def reservation_id(trial: Trial) -> str:
    wanted, machine = trial.record.reservation, (await trial.listed(trial.planned.size)).alive[0]
    assert wanted
    if fault := reservation_fault(machine.reservation, wanted):
        raise FleetError(f"By the cloud's list, {machine.id} {fault.text}")
    async for _ in rounds(trial.timeouts.settle):
        found = await in_thread(trial.cloud.reservations, wanted.reference, [wanted.region])
        if any(now.id == wanted.id and now.available < now.total for now in found):
            return "The running machine shows the reservation's id, and the reservation counts it."
    raise FleetError("The machine shows the reservation's id, but the reservation shows no place as taken.")


async def of_adapter(assumption: Assumption, trial: Trial) -> str:
    held = await trial.listed(1)
    return await in_thread(assumption, Subject(held.alive[0], trial.removed[0], held.anchors[0]))


async def _own_lock(trial: Trial) -> SupportResource:
    holder, held = new_holder(), await trial.held()
    # A check that failed may have left its lock, which is no reason for this one to fail.
    for stale in held.locks:
        await in_thread(trial.cloud.remove, stale)
    async for _ in rounds(trial.timeouts.settle):
        found = await trial.take_lock(holder, home_anchor(held))
        if found and found.holder and found.holder.token == holder.token:
            return found
    raise FleetError("The lock's name is still taken, although its last holder has let go of it.")


async def _seconds_until(trial: Trial, resource: SupportResource, *, is_listed: bool) -> float:
    began, limit = time.monotonic(), trial.timeouts.settle
    async for _ in rounds(limit, longest_pause=1):
        if any(item.id == resource.id for item in (await trial.held()).support_resources) == is_listed:
            return time.monotonic() - began
    what = f"does not list a new {resource.kind}" if is_listed else f"still lists a deleted {resource.kind}"
    raise FleetError(f"After {limit:g} s, the cloud {what}. Raise `timeouts.settle`.")
