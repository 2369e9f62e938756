"""Reservations that are full, not started, ended or gone, and those that refuse a placement group."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.lifecycle.cloud.seen import both_clouds, changes, launches, own_groups, refusal, vms, zones

OLD, NEW = "cr-00000000000000001", "cr-00000000000000002"
NAMES = {"aws": (OLD, NEW), "gcp": ("old", "new")}
BLOCK = {"id": OLD, "kind": "capacity-block", "instance_type": "p4d.24xlarge"}


def reserve(sandbox, cloud="aws", which=0, **fields):
    name = NAMES[cloud][which]
    if cloud == "aws":
        sandbox.aws.add_reservation(**{"id": name, "instance_type": "m7i.large"} | fields)
    else:
        sandbox.gcp.add_reservation(**{"name": name, "machine_type": "n2-standard-2"} | fields)
    return {"nodes": 2, "reservation": name, "readiness": "cloud"}


def test_only_an_active_reservation_is_launched_in(sandbox, train):
    states = {
        "if_not_started": ["pending", "scheduled", "payment-pending", "assessing", "delayed"],
        "has ended": ["expired", "cancelled", "cancelling"],
        "cannot be used": ["payment-failed", "unsupported", "failed", "unavailable"],
    }
    fleet = reserve(sandbox)
    for words, listed in states.items():
        for state in listed:
            sandbox.aws.set_reservation_state(OLD, state)
            error = refusal(train.up, **fleet)
            assert words in error
            assert f"state: {state}" in error
    fleet = reserve(sandbox, "gcp")
    for status, words in {
        "CREATING": "has not started",
        "DELETING": "has ended",
        "INVALID": "cannot be",
    }.items():
        sandbox.gcp.set_reservation_status("old", status)
        assert words in refusal(train.up, **fleet)
    assert changes(sandbox) == []


def test_a_block_that_has_not_started_stops_preview_and_up_with_its_start_time(sandbox, train):
    start = datetime.now(UTC) + timedelta(hours=3)
    fleet = reserve(sandbox, **BLOCK, start=start)
    for command, settings in ((train.preview, {}), (train.up, {}), (train.up, {"preflight": "off"})):
        assert f"starts at {start:%Y-%m-%d %H:%M} UTC" in refusal(command, **fleet, **settings)
    assert "timeouts.reservation" in refusal(train.up, **fleet, if_not_started="wait")
    assert changes(sandbox) == []


def test_wait_outlasts_a_failed_look_and_launches_once_the_reservation_has_started(sandbox, train):
    fleet = reserve(sandbox, start="30m")
    sandbox.faults.add(effect="deny", action="DescribeCapacityReservations", skip=1, times=1)

    def start_it(call, moment):
        if any("waiting for the reservation" in status for status in train.log.statuses):
            sandbox.aws.set_reservation_state(OLD, "active")

    with sandbox.faults.watch(start_it):
        train.up(**fleet, if_not_started="wait", preflight="off")
    assert sandbox.faults.armed == []
    assert [vm.reservation for vm in vms(sandbox)] == [OLD] * 2
    assert len(launches(sandbox)) == 1


def test_a_wait_has_a_limit(sandbox, train):
    fleet = reserve(sandbox, "gcp", status="CREATING")
    error = refusal(train.up, **fleet, if_not_started="wait", timeouts={"reservation": 0.3})
    assert "did not start within" in error
    assert sandbox.leftovers() == []


@both_clouds
def test_defer_declares_the_fleet_now_and_launches_at_the_first_up_after_the_start(sandbox, train, cloud):
    # Its start time has passed, so that only the cloud's word is awaited.
    early = {"state": "pending"} if cloud == "aws" else {"status": "CREATING"}
    fleet = reserve(sandbox, cloud, **early) | {"if_not_started": "defer", "placement": "cluster"}
    train.up(**fleet)
    train.refresh()
    train.up(**fleet)
    assert (train.outputs["status"], train.instances, vms(sandbox)) == ("scheduled", [], [])
    assert bool(train.outputs["starts_at"]) == (cloud == "aws")

    if cloud == "aws":
        sandbox.aws.set_reservation_state(OLD, "active")
    else:
        sandbox.gcp.set_reservation_status("old", "READY")
    assert train.up(**fleet) == "update"
    assert train.outputs["status"] == "active"
    assert [vm.reservation for vm in vms(sandbox)] == [NAMES[cloud][0]] * 2
    assert train.up(**fleet) == "none"


def test_the_plan_and_the_outputs_say_when_a_block_takes_its_nodes_back(sandbox, train):
    end = (datetime.now(UTC) + timedelta(days=2)).replace(hour=11, minute=30, second=0, microsecond=0)
    fleet = reserve(sandbox, **BLOCK, end=end) | {"nodes": 1}
    train.preview(**fleet)
    assert f"takes the nodes back at {end:%Y-%m-%d} 11:00 UTC" in str(train.log)
    train.up(**fleet)
    assert datetime.fromisoformat(train.outputs["reclaimed_at"]) == end - timedelta(minutes=30)


def test_a_block_that_is_being_reclaimed_is_not_launched_in(sandbox, train):
    assert "being reclaimed" in refusal(train.up, **reserve(sandbox, **BLOCK, end="20m"))
    assert changes(sandbox) == []


@pytest.mark.parametrize(
    ("cloud", "kind", "ending", "survivors"),
    [
        ("aws", BLOCK, "expire_reservation", 0),
        ("aws", {}, "remove_reservation", 2),
        ("gcp", {"dense": True, "machine_type": "a3-ultragpu-8g"}, "expire_reservation", 0),
    ],
)
def test_a_reservation_that_is_over_blocks_nothing(sandbox, train, cloud, kind, ending, survivors):
    old, new = reserve(sandbox, cloud, **kind), reserve(sandbox, cloud, which=1)
    train.up(**old)
    getattr(getattr(sandbox, cloud), ending)(old["reservation"])

    train.preview(**old)
    train.refresh()
    assert train.outputs["status"] == "expired"
    train.up(**old)
    assert (len(vms(sandbox)), len(launches(sandbox))) == (survivors, 1)

    assert train.up(**new) == "replace"
    assert [vm.reservation for vm in vms(sandbox)] == [new["reservation"]] * 2
    getattr(getattr(sandbox, cloud), ending)(new["reservation"])
    train.destroy()
    assert sandbox.leftovers() == []


def test_a_node_that_outlives_its_reservation_is_not_ended_unseen(sandbox, train):
    train.up(**reserve(sandbox) | {"nodes": 1, "readiness": "ssh"})
    sandbox.aws.remove_reservation(OLD)
    sandbox.faults.add(service="ssh", action="login", effect="deny")
    assert "PULUMI_FLEET_FORCE" in refusal(train.destroy)
    assert len(vms(sandbox)) == 1


@both_clouds
def test_a_reservation_that_cannot_be_used_has_not_expired(sandbox, train, cloud):
    train.up(**reserve(sandbox, cloud))
    if cloud == "aws":
        sandbox.aws.set_reservation_state(OLD, "unavailable")
    else:
        sandbox.gcp.set_reservation_status("old", "INVALID")
    train.refresh()
    assert train.outputs["status"] == "active"
    assert any("cannot be used" in warning for warning in train.log.warnings)


def test_a_move_to_a_reservation_that_has_not_started_keeps_the_present_nodes(sandbox, train):
    train.up(**reserve(sandbox))
    error = refusal(train.up, **reserve(sandbox, which=1, start="1d"), if_not_started="defer")
    assert "A replace would end the present nodes first" in error
    assert [vm.reservation for vm in vms(sandbox)] == [OLD] * 2


def test_a_replace_counts_the_room_that_it_frees(sandbox, train):
    fleet = reserve(sandbox, count=3)
    train.up(**fleet)
    assert "room for 3" in refusal(train.up, **fleet | {"nodes": 4})
    assert train.up(**fleet | {"nodes": 3}) == "replace"
    assert [vm.reservation for vm in vms(sandbox)] == [OLD] * 3


@pytest.mark.parametrize(("cloud", "kind"), [("aws", {"kind": "open"}), ("gcp", {"specific": False})])
def test_a_full_reservation_never_spills_into_unreserved_capacity(sandbox, train, cloud, kind):
    fleet = reserve(sandbox, cloud, count=1, **kind) | {"spot_policy": "auto"}
    assert "room for 1 more node of its 1, and the fleet needs 2" in refusal(train.preview, **fleet)
    assert "needs 2 nodes, and could get 1" in refusal(train.up, **fleet, preflight="off")
    assert sandbox.leftovers() == []


def test_a_node_that_started_outside_an_automatic_reservation_is_ended(sandbox, train):
    fleet = reserve(sandbox, "gcp", specific=False)

    def take_it_away(call, moment):
        if (call.action, moment) == ("instances.bulkInsert", "before") and len(launches(sandbox)) == 1:
            sandbox.gcp.remove_reservation("old")

    with sandbox.faults.watch(take_it_away):
        assert "started outside the reservation" in refusal(train.up, **fleet)
    assert sandbox.leftovers() == []


def test_nodes_that_took_the_places_of_another_automatic_reservation_are_ended(sandbox, train):
    reserve(sandbox, "gcp", specific=False)
    error = refusal(train.up, **reserve(sandbox, "gcp", which=1, specific=False))
    assert "reservations/old, not in projects/team-a/zones/us-central1-a/reservations/new" in error
    assert sandbox.leftovers() == []


def test_a_node_is_launched_again_once_the_reservation_shows_its_place(sandbox, train):
    sandbox.faults.add(effect="kill-pending", action="RunInstances", times=1)

    def fill_it_for_a_moment(call, moment):
        if (call.action, moment, len(launches(sandbox))) == ("RunInstances", "after", 1):
            sandbox.faults.add(action="RunInstances", code="ReservationCapacityExceeded", times=1)

    with sandbox.faults.watch(fill_it_for_a_moment):
        train.up(**reserve(sandbox, count=2), placement="cluster")
    assert ([vm.reservation for vm in vms(sandbox)], len(launches(sandbox))) == ([OLD] * 2, 3)
    assert "without one" not in str(train.log)


def test_a_denied_region_does_not_hide_a_mistyped_id(sandbox, train):
    sandbox.faults.add(effect="deny", region="eu-west-1")
    error = refusal(train.up, nodes=1, reservation=OLD)
    assert f"{OLD} is not in us-east-1, us-west-2, and eu-west-1 could not be asked" in error


def test_retry_outlasts_a_look_at_the_reservation_that_fails(sandbox, train):
    def deny_the_next_look(call, moment):
        if (call.action, moment, len(launches(sandbox))) == ("RunInstances", "after", 1):
            sandbox.faults.add(effect="deny", action="DescribeCapacityReservations", times=1)

    sandbox.faults.add(action="RunInstances", code="ReservationCapacityExceeded", times=2)
    with sandbox.faults.watch(deny_the_next_look):
        train.up(**reserve(sandbox), retry=True)
    assert sandbox.faults.armed == []
    assert [vm.reservation for vm in vms(sandbox)] == [OLD] * 2


def test_with_retry_a_reservation_that_others_fill_is_waited_for(sandbox, train):
    fleet = reserve(sandbox, "gcp", count=2, used_by_others=1) | {"retry": True}
    train.preview(**fleet)
    assert "waits for room" in str(train.log)
    assert "the fleet needs 3" in refusal(train.preview, **fleet | {"nodes": 3})


@pytest.mark.parametrize(
    ("switches", "kind"),
    [
        ({"own_group_strands_reservation": True}, "targeted"),
        ({"interruptible_takes_group": False}, "interruptible"),
    ],
)
def test_a_reservation_that_does_not_fit_our_group_is_used_without_one(start_sandbox, train, switches, kind):
    sandbox = start_sandbox({"aws": {"switches": switches}})
    train.up(**reserve(sandbox, kind=kind), placement="cluster")
    assert [(vm.reservation, vm.group) for vm in vms(sandbox)] == [(OLD, None)] * 2
    assert own_groups(sandbox) == []
    assert "launched without one" in str(train.log)


def test_a_resource_group_spreads_a_fleet_but_never_a_cluster(sandbox, train):
    reserve(sandbox, count=1, resource_group="team")
    fleet = reserve(sandbox, which=1, count=2, resource_group="team", zone="us-east-1b")
    fleet |= {"reservation": "arn:aws:resource-groups:us-east-1:111111111111:group/team", "nodes": 3}
    assert "room for 2" in refusal(train.up, **fleet, placement="cluster")
    train.up(**fleet)
    assert sorted(vm.reservation for vm in vms(sandbox)) == [OLD, NEW, NEW]


def test_a_shared_reservation_is_found_by_its_zone_id_in_any_region(sandbox, train, monkeypatch):
    fleet = reserve(sandbox, zone="usw2-az2", shared_with=["222222222222"])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "SANDBOX222222222222")
    train.up(**fleet)
    assert zones(sandbox) == ["us-west-2a"] * 2
    assert {(one.zone_id, one.reservation) for one in sandbox.aws.instances()} == {("usw2-az2", OLD)}


def test_a_spec_that_contradicts_its_reservation_fails_in_preview(sandbox, train):
    fleet = reserve(sandbox)
    assert "is for m7i.large" in refusal(train.preview, **fleet, resources={"gpu": "H100"})
    assert "`regions` leaves out" in refusal(train.preview, **fleet, regions=["eu-*"])
    assert "`backends` leaves out" in refusal(train.preview, **fleet, backends=["gcp"])
    assert "was not found" in refusal(train.preview, **fleet | {"reservation": NEW})
