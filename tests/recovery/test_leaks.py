"""Lost replies, lagging lists and machines that will not go."""

import pytest

from fleet_provider.errors import FleetError
from tests.recovery.grounds import CALM, ground_of, launches
from tests.recovery.test_drift import names
from tests.support.deployment import Deployment

_LAUNCH = {"aws": "RunInstances", "gcp": "instances.bulkInsert"}
_LIST = {"aws": "DescribeInstances", "gcp": "instances.aggregatedList"}
_PATIENT = CALM | {"settle": 120}


def test_a_launch_whose_reply_is_lost_makes_no_second_machine(cloud, fleet):
    fields = cloud.fields("train", 2)
    cloud.sandbox.faults.add(effect="lose-reply", action=_LAUNCH[cloud.backend], times=1)
    fleet.up(**fields)
    assert cloud.sandbox.faults.armed == []
    cloud.assert_is(fleet, fields)


def test_lists_that_lag_cause_no_second_launch_and_drop_no_node(cloud, fleet):
    fields, faults = cloud.fields("train", 1, timeouts=_PATIENT), cloud.sandbox.faults

    def lag_twice():
        faults.add(effect="lag", action=_LIST[cloud.backend], times=2)

    with faults.watch(
        lambda call, at: (call.action, at) == (_LAUNCH[cloud.backend], "after") and lag_twice()
    ):
        fleet.up(**fields)
    lag_twice()
    fleet.refresh()
    assert fleet.statuses == ["idle"] and launches(cloud.sandbox) == 1
    lag_twice()
    fleet.destroy()
    assert faults.armed == [] and cloud.sandbox.leftovers() == []


def test_a_machine_that_cannot_be_ended_is_named_and_a_second_destroy_finishes(cloud, fleet):
    fleet.up(**cloud.fields("train", 3))
    survivor = names(cloud, fleet)[1]
    cloud.protect(survivor)
    with pytest.raises(FleetError, match=f"(?s){survivor}.*stays in the state"):
        fleet.destroy()
    assert fleet.outputs and cloud.runs(survivor)
    cloud.protect(survivor, False)
    fleet.destroy()
    assert cloud.sandbox.leftovers() == []


def test_the_group_goes_only_after_machines_that_are_slow_to_end(start_sandbox, fleet):
    aws = ground_of("aws", start_sandbox({"aws": {"shutdown_polls": 3, "settle_seconds": 300}}))
    fleet.up(**aws.fields("train", 1, placement="cluster"))
    standing = []

    def note(call, moment):
        if (call.action, moment) == ("DeletePlacementGroup", "before"):
            standing.append(aws.held("train"))

    # The reply is lost, so the repeat finds the group missing.
    aws.sandbox.faults.add(effect="lose-reply", action="DeletePlacementGroup", times=1)
    with aws.sandbox.faults.watch(note):
        fleet.destroy()
    assert standing == [[], []] and aws.sandbox.leftovers() == []


def test_two_stacks_that_declare_one_name_have_their_own_machines(cloud):
    dev, prod, fields = Deployment(stack="dev"), Deployment(stack="prod"), cloud.fields(None, 1)
    dev.up(**fields)
    prod.up(**fields)
    assert names(cloud, dev) != names(cloud, prod)
    dev.destroy()
    prod.refresh()
    cloud.assert_is(prod, fields | {"name": prod.record.name})
