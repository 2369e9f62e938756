from datetime import UTC, datetime, timedelta

import pytest

from fleet_provider.clouds.aws.reservations import reservation as translate
from tests.clouds.aws.conftest import new_driver, sent
from tests.support.cloud_driver import OWNERSHIP, refusal, spec_with

ID = "cr-0ccccccccccccccc3"
BLOCK = "cr-0123456789abcdef0"
GROUP = "arn:aws:resource-groups:us-east-1:111111111111:group/pool"
SHARED = {"owner": "222222222222", "shared_with": ["111111111111"]}
CLUSTER = spec_with(placement="cluster")
NOW = datetime(2030, 1, 1, 10, 45, tzinfo=UTC)


def described(**fields):
    base = {"CapacityReservationId": ID, "InstanceType": "p5.48xlarge", "AvailabilityZone": "us-east-1a"}
    return translate({**base, "State": "active", **fields}, ID, "us-east-1", {"use1-az1": "us-east-1c"}, NOW)


@pytest.mark.parametrize(
    ("fields", "kind", "lifecycle"),
    [
        ({"kind": "open"}, "on-demand", None),
        ({"kind": "targeted"}, "on-demand", None),
        ({"kind": "future-dated"}, "on-demand", None),
        ({"kind": "capacity-block"}, "capacity-block", "capacity-block"),
        ({"kind": "interruptible"}, "interruptible", "interruptible-capacity-reservation"),
        ({"tenancy": "dedicated"}, "on-demand", None),
        ({"placement_group": "theirs"}, "on-demand", None),
        (SHARED, "on-demand", None),
        ({**SHARED, "placement_group": "theirs"}, "on-demand", None),
    ],
    ids=str,
)
def test_a_cluster_launches_in_every_kind_of_reservation(driver, sandbox, fields, kind, lifecycle):
    sandbox.aws.add_reservation(id=ID, zone="us-east-1b", **fields)
    reservation = driver.reservation(ID)
    assert (reservation.kind, reservation.zone) == (kind, "us-east-1b")
    (machine,) = driver.run(spec=CLUSTER, reservation=reservation)
    (instance,) = sandbox.aws.instances()
    assert (machine.reservation, machine.spot, instance.lifecycle) == (ID, False, lifecycle)
    assert machine.placement_group == reservation.placement_group == fields.get("placement_group")
    assert instance.tenancy == fields.get("tenancy", "default")
    driver.destroy()
    assert sandbox.leftovers() == []
    assert len(sandbox.aws.placement_groups()) == 1 + ("placement_group" in fields)


def test_dedicated_tenancy_goes_together_with_our_own_group(driver, cloud, sandbox):
    sandbox.aws.add_reservation(id=ID, tenancy="dedicated")
    group = cloud.make_group(OWNERSHIP, CLUSTER, driver.offer())
    driver.run(spec=CLUSTER, reservation=driver.reservation(ID), placement_group=group.id)
    assert [(i.tenancy, i.placement_group) for i in sandbox.aws.instances()] == [("dedicated", group.id)]


def test_a_resource_group_gives_each_member_and_a_full_one_does_not_fall_back(driver, cloud, sandbox):
    sandbox.aws.add_reservation(id=ID, resource_group="pool", count=1)
    sandbox.aws.add_reservation(id="cr-0ddddddddddddddd4", resource_group="pool", zone="us-east-1b")
    sandbox.faults.add(effect="page", action="ListGroupResources")
    first, second = cloud.reservations(GROUP, ["eu-west-1"])
    assert (first.id, first.reference, second.zone) == (ID, GROUP, "us-east-1b")
    assert driver.run(reservation=first)[0].reservation == ID
    assert refusal(cloud.launch, driver.request((1,), reservation=first)).kind == "reservation"
    assert cloud.reservations(GROUP + "-gone", ["us-east-1"]) == ()


def test_a_launch_without_a_reservation_uses_an_open_one(driver, sandbox):
    sandbox.aws.add_reservation(id=ID, kind="open", instance_type="g6.xlarge")
    assert driver.run()[0].reservation == ID


def test_the_search_passes_a_region_that_cannot_be_asked_unless_it_finds_nothing(cloud, sandbox):
    sandbox.faults.add(effect="deny", region="eu-west-1")
    regions = ["eu-west-1", "us-west-2", "us-east-1"]
    assert [found.region for found in cloud.reservations(BLOCK, regions)] == ["us-east-1"]
    assert refusal(cloud.reservations, ID, regions).kind == "permission"


@pytest.mark.parametrize("reference", ["cr-123", "my-block", "cr-*"])
def test_a_malformed_id_is_a_bad_request(cloud, reference):
    assert refusal(cloud.reservations, reference, ["us-east-1"]).kind == "request"


def test_an_image_of_another_platform_is_refused_before_the_launch(start_sandbox):
    sandbox = start_sandbox({"aws": {"reservations": [{"id": ID, "platform": "Red Hat Enterprise Linux"}]}})
    driver = new_driver()
    error = refusal(driver.request, reservation=driver.reservation(ID))
    assert error.kind == "request"
    assert "Red Hat" in error.message
    assert sent(sandbox, "RunInstances") == []


def test_a_block_that_has_not_started_says_when_it_will(driver, cloud, sandbox):
    sandbox.aws.add_reservation(id=ID, kind="capacity-block", start="3h")
    block = driver.reservation(ID)
    assert (block.state, block.cloud_state, block.total) == ("not-started", "scheduled", 4)
    assert datetime.now(UTC) < block.starts_at < block.reclaimed_at == block.ends_at - timedelta(minutes=30)
    assert refusal(cloud.launch, driver.request(reservation=block)).kind == "reservation"


@pytest.mark.parametrize(
    ("words", "state"),
    [
        ("active", "active"),
        ("pending scheduled payment-pending assessing delayed", "not-started"),
        ("expired cancelled cancelling", "ended"),
        ("payment-failed unsupported failed unavailable something-new", "unusable"),
    ],
)
def test_every_state_is_translated(words, state):
    assert {described(State=word).state for word in words.split()} == {state}


@pytest.mark.parametrize(
    ("minutes_left", "fields", "state"),
    [
        (45, {"ReservationType": "capacity-block"}, "active"),
        (29, {"ReservationType": "capacity-block"}, "ended"),
        (45, {"ReservationType": "capacity-block", "LaunchStatus": "launchable"}, "ended"),
        (90, {"ReservationType": "capacity-block", "LaunchStatus": "unlaunchable"}, "unusable"),
        (1, {}, "active"),
    ],
)
def test_a_block_has_ended_once_aws_takes_its_machines_back(minutes_left, fields, state):
    assert described(EndDate=NOW + timedelta(minutes=minutes_left), **fields).state == state


def test_a_zone_is_named_by_its_id():
    assert described(AvailabilityZoneId="use1-az1").zone == "us-east-1c"


@pytest.mark.parametrize(
    "fields",
    [
        {"CommitmentInfo": {"CommittedInstanceCount": 6}},
        {"Tags": [{"Key": "aws:ec2capacityreservation:incrementalRequestedQuantity", "Value": "6"}]},
    ],
)
def test_undelivered_capacity_has_the_size_that_was_booked(fields):
    booked = described(State="scheduled", TotalInstanceCount=0, **fields)
    assert (booked.total, booked.available) == (6, 6)
