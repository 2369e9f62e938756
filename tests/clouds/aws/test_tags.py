from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_provider.clouds.aws import tags
from fleet_provider.errors import FleetError
from tests.clouds.aws.conftest import new_driver, sent
from tests.support.cloud_driver import HOLDER, OTHER, OWNERSHIP, RIVAL, refusal, spec_with

STORED = {
    "Name": "train",
    "pulumi-fleet:format": "1",
    "pulumi-fleet:name": "train",
    "pulumi-fleet:id": "0123456789abcdef",
    "pulumi-fleet:owner-key": "aaaaaaaaaaaaaaaa",
    "pulumi-fleet:owner": "acme/ml/dev/train",
}


def overwrite(ec2, resource, key, value):
    ec2.create_tags(Resources=[resource], Tags=[{"Key": f"pulumi-fleet:{key}", "Value": value}])


def test_the_stored_format_does_not_change(driver, sandbox):
    driver.cloud.mark_prepared(driver.run((0, 1, 2, 7), token="e" * 32))
    assert sandbox.aws.instances()[0].tags == STORED | {
        "pulumi-fleet:nums": "0-2,7",
        "pulumi-fleet:launch": "e" * 32,
        "pulumi-fleet:prepared": "true",
    }
    assert sandbox.aws.security_groups()[0].tags == STORED | {
        "pulumi-fleet:state": "unfinished",
        "pulumi-fleet:beat": "1700000000",
        "pulumi-fleet:applied": "cccccccccccccccc",
        "pulumi-fleet:login": "dddddddddddddddd",
    }


def test_forty_tags_of_the_users_fit_beside_ours(driver, sandbox):
    driver.run(spec=spec_with(tags={f"tag{n}": "x" * 256 for n in range(40)}))
    assert len(sandbox.aws.security_groups()[0].tags) == 50


@given(st.sets(st.integers(0, 39), min_size=1), st.integers(1, 20))
def test_up_to_forty_runs_of_numbers_survive(starts, length):
    nums = [1000 + 25 * start + n for start in sorted(starts) for n in range(length)]
    stored = tags.of_nums(nums)
    assert all(len(value) <= 256 for value in stored.values())
    assert [tags.num_in(stored, index) for index in range(len(nums))] == nums


@given(st.text(), st.text("0123456789-,²"))
def test_damaged_numbers_never_raise(first, second):
    assert tags.num_in(dict(zip(tags.NUMS, (second, first), strict=True)), 3) >= 0


@pytest.mark.parametrize(
    ("key", "value"), [("format", "one"), ("format", "0"), ("id", "*"), ("owner-key", "")]
)
def test_a_malformed_stamp_is_passed_over(driver, ec2, key, value):
    overwrite(ec2, driver.open()[0].id, key, value)
    assert not driver.held()


def test_damaged_numbers_or_progress_hide_nothing(driver, ec2):
    (machine,) = driver.run((5,))
    overwrite(ec2, machine.id, "nums", "five")
    overwrite(ec2, driver.held().anchors[0].id, "beat", "soon")
    held = driver.held()
    assert ([found.id for found in held.machines], len(held.support_resources), held.anchors) == (
        [machine.id],
        1,
        (),
    )


def test_a_newer_format_is_refused_only_for_the_fleet_asked_for(driver, ec2):
    overwrite(ec2, driver.open()[0].id, "format", "2")
    with pytest.raises(FleetError, match="Upgrade pulumi-fleet"):
        driver.held()
    assert not driver.held(None)


def test_a_name_is_never_a_wildcard(driver, sandbox):
    driver.open()
    assert not driver.held("tr*")
    assert sent(sandbox, "DescribeInstances")[-1]["Filters"][0]["Values"] == ["tr\\*"]


def test_restamp_reaches_disks_and_interfaces_in_a_few_calls(driver, cloud, sandbox):
    spec = spec_with(placement="cluster")
    cloud.make_group(OWNERSHIP, spec, driver.offer())
    machines = driver.run((0, 1, 2), spec=spec, offer=driver.offer("p5.48xlarge", market="spot"))
    cloud.assign_public_ip(machines[0], spec)
    cloud.set_ownership(driver.held(), OTHER)
    parts = [part for i in sandbox.aws.instances() for part in (i, *i.disks, *i.interfaces)]
    assert {part.tags["pulumi-fleet:id"] for part in (*parts, *sandbox.aws.addresses())} == {OTHER.id}
    writes = sent(sandbox, "CreateTags")
    assert (len(writes), writes[-1]["Resources"]) == (4, [driver.held().anchors[0].id])


def test_a_disk_that_has_vanished_does_not_stop_a_restamp(driver, cloud, sandbox):
    driver.run()
    sandbox.faults.add(action="CreateTags", code="InvalidVolume.NotFound", times=2)
    cloud.set_ownership(driver.held(), OTHER)
    (instance,) = sandbox.aws.instances()
    assert instance.tags["pulumi-fleet:id"] == instance.interfaces[0].tags["pulumi-fleet:id"] == OTHER.id


def test_the_users_name_tag_wins_until_it_is_dropped(driver, cloud, sandbox):
    driver.run(spec=spec_with(tags={"Name": "mine"}))
    assert sandbox.aws.instances()[0].tags["Name"] == "mine"
    cloud.retag(driver.held(), {"pulumi-fleet:id": "x"}, ["Name", "pulumi-fleet:name"])
    assert sandbox.aws.instances()[0].tags.items() >= STORED.items()


def test_a_machine_without_launch_marks_has_none(driver, ec2):
    (machine,) = driver.run()
    ec2.delete_tags(Resources=[machine.id], Tags=[{"Key": "pulumi-fleet:launch"}])
    assert [(found.launch, found.prepared) for found in driver.held().machines] == [("", False)]


def test_machines_are_marked_prepared_in_one_call_and_a_forgotten_one_is_passed_over(driver, cloud, sandbox):
    machines = driver.run((0, 1, 2))
    cloud.mark_prepared(machines[:2])
    assert len(sent(sandbox, "CreateTags")) == 1
    new_driver().cloud.mark_prepared([replace(machines[0], id="i-0fffffffffffffff0"), machines[2]])
    assert all(machine.prepared for machine in driver.held().machines)


def test_a_locks_stored_format_does_not_change(driver, sandbox):
    driver.lock(spec=spec_with(tags={"team": "vision"}))
    (group,) = sandbox.aws.security_groups()
    assert group.name == "pulumi-fleet-train.lock"
    assert group.tags == STORED | {
        "team": "vision",
        "pulumi-fleet:holder": "1111111111111111",
        "pulumi-fleet:who": "dev1@laptop",
        "pulumi-fleet:doing": "update",
        "pulumi-fleet:beat": "1700000000",
    }


def test_a_new_lock_that_ec2_does_not_know_yet_is_not_gone(driver, cloud, sandbox):
    lock = driver.lock()
    sandbox.faults.add(code="InvalidGroup.NotFound", times=2)
    cloud.remove(lock)
    lock = driver.lock(RIVAL)
    sandbox.faults.add(code="InvalidGroup.NotFound", times=2)
    assert (lock.holder, cloud.renew_lock(lock, RIVAL)) == (RIVAL, True)
    sandbox.faults.add(code="InvalidGroup.NotFound", times=1)
    assert not cloud.renew_lock(lock, RIVAL)


def test_a_damaged_lock_can_be_broken_but_a_group_without_our_stamp_is_not_ours(driver, ec2):
    lock = driver.lock()
    overwrite(ec2, lock.id, "beat", "soon")
    assert driver.lock(RIVAL).holder == replace(HOLDER, beat=0)
    ec2.delete_tags(Resources=[lock.id])
    assert refusal(driver.lock, RIVAL).kind == "conflict"
