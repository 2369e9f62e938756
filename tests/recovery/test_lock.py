"""One writer at a time: others wait, a dead holder blocks nobody for long, and a destroy wins."""

import asyncio
import copy
import threading
from dataclasses import replace

import pytest

from fleet_provider.errors import FleetError, LockLost
from fleet_provider.lifecycle.cloud.lock import Lock
from fleet_provider.lifecycle.cloud.power import start as power_start
from fleet_provider.lifecycle.cloud.power import stop
from fleet_provider.lifecycle.cloud.read import open_tracker
from fleet_provider.lifecycle.cloud.recovery.orphans import Search
from fleet_provider.lifecycle.cloud.resize import grow
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.lifecycle.store.journal import who
from fleet_provider.model.desired import StackConfig
from fleet_provider.planning.lock_rules import home_of
from fleet_provider.planning.orphans import Census, orphans_in
from tests.recovery.grounds import CALM, HASTY, launches
from tests.recovery.test_gate import job_states, takes_the_lock
from tests.support.cloud_driver import eventually
from tests.support.deployment import Transcript
from tests.support.job_fleets import launched
from tests.support.writers import LAUNCHES, copy_of, meanwhile, power


def abandoned_lock(record, purpose="update"):
    """Taken by a writer that then sends no sign of life."""

    async def take():
        tracker = await open_tracker(record, record.desired)
        home = home_of(tracker.resources, tracker.locks, tracker.scopes)
        lock = Lock(tracker.clouds[home.backend], home, record.ownership, record.spec, purpose)
        await lock.acquire(Silent())
        return lock

    return asyncio.run(take())


def grown(record, count=1, log=None):
    return asyncio.run(grow(record, count, log or Transcript(), lambda _: True))


def is_waiting(log):
    return lambda: eventually(lambda: any("Waiting for" in line for line in log().warnings))


def test_two_copies_of_a_state_that_grow_to_two_at_once_make_two_and_the_second_says_for_whom(cloud, fleet):
    fleet.up(**cloud.fields("train", 1, updates="extended"))
    other, fields = copy_of(fleet), cloud.fields("train", 2, updates="extended")
    with meanwhile(
        cloud.sandbox, LAUNCHES, lambda: other.up(**fields), until=is_waiting(lambda: other.log)
    ) as second:
        fleet.up(**fields)
    assert second.result() == "update"
    assert f"Waiting for the update by {who()}, which holds the lock on train." in other.log.warnings
    assert other.instances == fleet.instances
    cloud.assert_is(fleet, fields)


def test_a_grower_that_waited_does_not_grow_past_a_maximum_that_was_lowered_meanwhile(aws, fleet):
    fleet.up(**aws.fields("train", "0..2", updates="extended"))
    record = fleet.record
    with (
        meanwhile(
            aws.sandbox, takes_the_lock, lambda: fleet.up(**aws.fields("train", 0, updates="extended"))
        ),
        pytest.raises(FleetError, match="has been changed since"),
    ):
        grown(record)
    assert aws.held("train") == []


def test_a_launch_with_no_clear_answer_fails_without_touching_the_next_writers_node(aws, fleet):
    fleet.up(**aws.fields("train", "0..4", placement="cluster", availability_zones=["us-east-1a"]))
    record, log = fleet.record, Transcript()
    aws.sandbox.faults.add(effect="throttle", action="RunInstances", times=8)
    with (
        meanwhile(
            aws.sandbox,
            LAUNCHES,
            lambda: launched(record, "sleep 100", log=log),
            until=is_waiting(lambda: log),
        ) as second,
        pytest.raises(FleetError, match="RequestLimitExceeded"),
    ):
        launched(record, "true", 2)
    assert [held.name for held in aws.held("train")] == [second.result().record.nodes[0].instance_id]
    assert job_states(record) == ["running"]


@pytest.mark.parametrize("moment", ["look-up", "launch"])
def test_a_destroy_wins_over_a_slow_grower_and_nothing_is_left(cloud, fleet, moment):
    fleet.up(**cloud.fields("train", "0..2"))
    record, locked = fleet.record, threading.Event()

    def is_due(call):
        if takes_the_lock(call):
            locked.set()
        looks_up = locked.is_set() and call.action.startswith(("DescribeImages", "GetParameter", "images."))
        return looks_up if moment == "look-up" else call.action in LAUNCHES

    with (
        meanwhile(cloud.sandbox, is_due, fleet.destroy) as destroy,
        pytest.raises(FleetError, match=r"took the lock on train, to destroy it|was destroyed"),
    ):
        launched(record, "sleep 100")
    destroy.result()
    assert "a destroy goes first" in str(fleet.log)
    assert cloud.sandbox.leftovers() == []


def test_a_start_that_a_destroy_overtakes_says_that_the_nodes_are_gone(cloud, fleet):
    fleet.up(**cloud.fields("train", 1))
    record = fleet.record
    power(record, stop.stop, discard_local_ssd=False, force=False)
    with (
        meanwhile(cloud.sandbox, ("StartInstances", "instances.start"), fleet.destroy) as destroy,
        pytest.raises(FleetError, match="The nodes are gone"),
    ):
        power(record, power_start.start)
    destroy.result()
    assert cloud.sandbox.leftovers() == []


def test_a_dead_holder_is_fenced_and_its_late_release_leaves_its_successors_lock(cloud, fleet):
    fleet.up(**cloud.fields("train", "0..1", timeouts=HASTY))
    dead, log = abandoned_lock(fleet.record), Transcript()
    with meanwhile(cloud.sandbox, LAUNCHES, lambda: asyncio.run(copy.copy(dead).release())):
        assert len(grown(fleet.record, log=log).nodes) == 1
    assert any("has stopped responding" in line for line in log.warnings)
    with pytest.raises(LockLost):
        dead.renew()


def test_a_live_holder_keeps_its_lock_for_longer_than_takeover(aws, fleet):
    fleet.up(**aws.fields("train", "0..2", timeouts=CALM | {"takeover": 4}))
    record, log = fleet.record, Transcript()

    def has_waited_long():
        is_waiting(lambda: log)()
        start = len(aws.sandbox.faults.calls)
        eventually(lambda: sum(call.action == "CreateTags" for call in aws.sandbox.faults.calls[start:]) > 5)

    with meanwhile(aws.sandbox, LAUNCHES, lambda: grown(record, log=log), until=has_waited_long) as second:
        grown(record)
    assert [node.num for node in second.result().nodes] == [0, 1]


def test_a_node_that_a_dead_grower_left_unfinished_gets_no_job_until_the_next_grower_finishes_it(aws, fleet):
    fleet.up(**aws.fields("train", "0..1"))
    (node,) = grown(fleet.record).nodes
    aws.client().delete_tags(Resources=[node.instance_id], Tags=[{"Key": "pulumi-fleet:prepared"}])
    log = Transcript()
    started = launched(fleet.record, "true", log=log)
    assert log.infos == ["Launching 1 more node in train."]
    assert ([one.instance_id for one in started.record.nodes], launches(aws.sandbox)) == (
        [node.instance_id],
        1,
    )


def test_a_successor_waits_to_see_the_last_writers_launch(cloud, fleet):
    fleet.up(**cloud.fields("train", "0..1", timeouts=CALM | {"settle": 30}))
    grown(fleet.record)
    action = {"aws": "DescribeInstances", "gcp": "instances.aggregatedList"}[cloud.backend]
    cloud.sandbox.faults.add(effect="lag", action=action, times=3)
    with pytest.raises(FleetError, match="may have 1 at most"):
        grown(fleet.record)


def test_a_lock_that_was_left_goes_with_a_destroy_and_with_orphans(cloud, fleet):
    fleet.up(**cloud.fields("train", 0, timeouts=HASTY))
    record = fleet.record
    abandoned_lock(record)
    fleet.destroy()
    assert cloud.sandbox.leftovers() == []
    abandoned_lock(replace(record, firewalls=()), "destroy")
    assert cloud.sandbox.leftovers() != []
    search = asyncio.run(Search.run(record.spec, StackConfig()))
    (orphan,) = orphans_in(search.seen, Census({}), 0, 0)
    asyncio.run(search.delete(orphan, Silent(), force=False))
    assert cloud.sandbox.leftovers() == []


def test_without_room_for_a_lock_only_a_destroy_goes_on(aws, fleet):
    fleet.up(**aws.fields("train", 1))
    aws.sandbox.faults.add(action="CreateSecurityGroup", code="SecurityGroupLimitExceeded")
    with pytest.raises(FleetError, match=r"(?s)Could not lock train.*SecurityGroupLimitExceeded"):
        power(fleet.record, stop.remove, 0, force=False)
    fleet.destroy()
    assert "without the lock" in str(fleet.log) and aws.sandbox.leftovers() == []


def test_the_lock_stays_in_its_home_when_the_nodes_move_to_another_region(aws, fleet):
    fleet.up(**aws.fields("train", "0..1", regions=["us-east-1", "us-west-2"]))
    (home,) = {call.region for call in aws.sandbox.faults.calls if call.action == "CreateSecurityGroup"}
    record = asyncio.run(grow(fleet.record, 1, Silent(), lambda offer: offer.region != home))
    start = len(aws.sandbox.faults.calls)
    power(record, stop.remove, 0, force=False)
    assert {call.region for call in aws.sandbox.faults.calls[start:] if takes_the_lock(call)} == {home}
    fleet.destroy()
    assert aws.sandbox.leftovers() == []


def test_nodes_that_start_while_a_frozen_writer_could_still_end_them_take_no_job(cloud, fleet):
    fleet.up(**cloud.fields("train", 1, timeouts=HASTY))
    power(fleet.record, stop.stop, discard_local_ssd=False, force=False)
    frozen, log = abandoned_lock(fleet.record, "remove"), Transcript()
    frozen.retiring = True
    frozen.renew()
    power(fleet.record, power_start.start, log=log)
    assert "take no job for 10 minutes" in str(log)
    with pytest.raises(FleetError, match="about to be stopped or removed"):
        launched(fleet.record, "true")


def test_a_destroy_goes_on_if_its_lock_cannot_be_renewed(aws, fleet):
    fleet.up(**aws.fields("train", 1))
    aws.sandbox.faults.add(effect="deny", action="CreateTags")
    fleet.destroy()
    assert aws.sandbox.leftovers() == []


def test_a_grower_that_cannot_renew_its_lock_keeps_the_node_that_others_may_count_on(aws, fleet):
    fleet.up(**aws.fields("train", "0..1"))

    def marks_prepared(call):
        return call.action == "CreateTags" and "prepared" in str(call.parameters)

    with (
        meanwhile(
            aws.sandbox,
            marks_prepared,
            lambda: aws.sandbox.faults.add(effect="deny", action="CreateTags"),
            "after",
        ),
        pytest.raises(FleetError),
    ):
        grown(fleet.record)
    assert len(aws.held("train")) == 1


def test_a_late_write_does_not_reach_the_anchor_of_the_fleet_that_replaced_this_one(gcp, fleet):
    fleet.up(**gcp.fields("train", "0..1"))
    record, successor = fleet.record, gcp.fields("train", 0, blocks="auto")

    (anchor,) = [rule for rule in gcp.sandbox.gcp.firewalls() if rule.name.endswith("-internal")]

    def writes_launches(call):
        names = (anchor.name, str(anchor.id))
        return call.action == "firewalls.patch" and call.parameters["path"].endswith(names)

    with meanwhile(gcp.sandbox, writes_launches, lambda: fleet.up(**successor)), pytest.raises(FleetError):
        grown(record)
    assert gcp.applied("train") == {fleet.record.applied}
