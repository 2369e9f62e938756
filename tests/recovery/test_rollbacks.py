"""A create whose rollback fails too: what it says, journals and leaves to be saved."""

import asyncio

import pytest

from fleet_provider.engine.saved import outputs_of
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.failures import CreateFailed
from fleet_provider.lifecycle.store import journal
from fleet_provider.planning.journal.entries import still_open, without_repeats
from tests.recovery.grounds import CALM, launches


def events():
    return [entry.event for entry in without_repeats(journal.read().entries)]


def billed():
    return [entry.node for entry in still_open(without_repeats(journal.read().entries))]


def stop_create(fleet, sandbox, fields, is_due):
    """As the plugin does on Ctrl-C, after the first call that is due."""

    async def run():
        task = asyncio.ensure_future(fleet._up(fleet._adapter(), fleet._request(fields)))
        loop, seen = asyncio.get_running_loop(), []

        def notice(call, moment):
            if moment == "after" and is_due(call) and not seen:
                seen.append(loop.call_soon_threadsafe(task.cancel))

        with sandbox.faults.watch(notice):
            await task

    with pytest.raises(CreateFailed, match="The create was stopped") as caught:
        asyncio.run(run())
    return caught.value


def test_what_is_left_is_listed_and_billed_until_a_later_up_ends_it(cloud, fleet):
    fields, faults = cloud.fields("train", 1, timeouts=CALM | {"takeover": 0.5}), cloud.sandbox.faults
    for action in ("TerminateInstances", "instances.delete"):
        faults.add(effect="deny", action=action)
    with pytest.raises(FleetError, match=r"(?s)exit code 3.*This is left.*train-0.*orphans"):
        fleet.up(**fields, setup="exit 3")
    assert set(events()) & {"failed", "created", "deleted", "gone", "ended"} == {"failed"}
    assert billed() == [0]

    with pytest.raises(FleetError, match=r"(?s)earlier create.*train-0.*Nothing new was launched") as caught:
        fleet.up(**fields, setup="exit 4")
    assert "Nothing of this fleet" not in str(caught.value)
    assert (launches(cloud.sandbox), billed()) == (1, [0])

    faults.clear()
    with pytest.raises(FleetError, match=r"(?s)exit code 4.*Nothing of this fleet is left running"):
        fleet.up(**fields, setup="exit 4")
    assert (cloud.sandbox.leftovers(), billed()) == ([], [])


def test_a_stopped_create_is_journalled_with_the_machines_that_it_ran(aws, fleet):
    aws.sandbox.faults.add(service="ssh", action="login")
    error = stop_create(fleet, aws.sandbox, aws.fields("train", 1), lambda call: call.service == "ssh")
    assert (error.left, aws.sandbox.leftovers()) == (None, [])
    assert sorted(events()) == ["ended", "failed", "started"]


def test_claims_that_a_stopped_create_cannot_give_back_are_left_to_a_destroy(rack, fleet):
    faults = rack.sandbox.faults

    def is_due(call):
        # The claim is taken, and from the next command on the host refuses all.
        return call.mutating and len([one for one in faults.calls if one.mutating]) == 2

    faults.add(service="ssh", mutating=True, skip=1)
    error = stop_create(fleet, rack.sandbox, rack.fields("train", 1), is_due)
    faults.clear()
    assert len(rack.held("train")) == 1
    fleet.outputs = outputs_of(error.left)
    fleet.destroy()
    assert rack.sandbox.leftovers() == []


@pytest.mark.parametrize("forced", [False, True])
def test_a_host_that_never_answered_does_not_keep_a_partial_fleet_in_the_state(rack, fleet, forced):
    rack.guest("gpu2").go_down()
    rack.sandbox.faults.add(service="ssh", mutating=True, skip=1)
    with pytest.raises(CreateFailed, match="could not be given back") as caught:
        fleet.up(**rack.fields("train", 2, preflight="off", force_destroy=forced))
    rack.sandbox.faults.clear()
    fleet.outputs = outputs_of(caught.value.left)
    if forced:
        rack.guest("gpu1").go_down()
    fleet.destroy()
    assert "gpu2" in str(fleet.log) and len(rack.held("train")) == forced
