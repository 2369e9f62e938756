import pytest

from tests.sandbox.aws.client import BLOCK, EXTRA, GROUPED, TARGETED, Client, place, refused, target

VALUE, FULL = "InvalidParameterValue", "ReservationCapacityExceeded"
IN_BLOCK = target(BLOCK, "capacity-block")
INTERRUPTIBLE = "interruptible-capacity-reservation"
POOL = "arn:aws:resource-groups:us-east-1:111111111111:group/pool"


def described(cloud, reservation):
    return cloud.ec2.describe_capacity_reservations(CapacityReservationIds=[reservation])[
        "CapacityReservations"
    ][0]


def test_a_block_launch_that_names_a_placement_group_is_rejected(cloud):
    cloud.placement_group()
    with refused("InvalidParameterCombination", "Placement groups"):
        cloud.launch(2, **IN_BLOCK, **place(GroupName="ours"))
    assert cloud.aws.instances() == []


@pytest.mark.parametrize(
    ("reservation", "request_", "lifecycle"),
    [
        (BLOCK, IN_BLOCK, "capacity-block"),
        (TARGETED, target(TARGETED), None),
        (TARGETED, target(TARGETED) | place(GroupName="ours"), None),
        (GROUPED, target(GROUPED) | place(GroupName="reserved-group"), None),
    ],
)
def test_a_launch_draws_on_its_reservation_until_it_is_full(cloud, reservation, request_, lifecycle):
    cloud.placement_group()
    launched = cloud.launch(3, **request_)
    assert {(i["CapacityReservationId"], i.get("InstanceLifecycle")) for i in launched} == {
        (reservation, lifecycle)
    }
    assert described(cloud, reservation)["AvailableInstanceCount"] == 1
    with refused(FULL):
        cloud.launch(2, **request_)
    cloud.ec2.terminate_instances(InstanceIds=[launched[0]["InstanceId"]])
    assert len(cloud.launch(2, **request_)) == 2


@pytest.mark.parametrize(
    ("fields", "request_", "code", "words"),
    [
        ({"kind": "capacity-block"}, {}, VALUE, "market type"),
        ({"kind": "interruptible"}, {}, VALUE, "market type"),
        ({}, target(EXTRA, "capacity-block"), VALUE, "market type"),
        ({}, target(EXTRA, "spot"), VALUE, "market type"),
        ({}, target(EXTRA, CapacityReservationPreference="none"), "InvalidParameterCombination", ""),
        ({}, target("cr-old"), "InvalidCapacityReservationId.Malformed", ""),
        ({"zone": "us-west-2a"}, {}, "InvalidCapacityReservationId.NotFound", ""),
        ({"owner": "222222222222"}, {}, "InvalidCapacityReservationId.NotFound", ""),
        ({"start": "3h"}, {}, "InvalidCapacityReservationState.PendingActivation", ""),
        ({"state": "unavailable"}, {}, "InvalidCapacityReservationState.Unavailable", ""),
        ({"end": "-1h"}, {}, VALUE, "expired"),
        ({"kind": "capacity-block", "end": "20m"}, target(EXTRA, "capacity-block"), VALUE, "reclaimed"),
        ({"instance_type": "p4d.24xlarge"}, {}, VALUE, "instance type"),
        ({"tenancy": "dedicated"}, {}, VALUE, "tenancy"),
        ({"platform": "Ubuntu Pro"}, {}, VALUE, "platform"),
        ({"placement_group": "theirs"}, {}, VALUE, "placement group"),
        ({}, place(AvailabilityZone="us-east-1b"), VALUE, "Availability Zone"),
    ],
)
def test_a_launch_that_does_not_fit_its_reservation_is_refused(cloud, fields, request_, code, words):
    cloud.aws.control("add-reservation", {"id": EXTRA, **fields})
    with refused(code, words):
        cloud.launch(**target(EXTRA) | request_)


@pytest.mark.parametrize(
    ("switch", "request_", "code"),
    [
        ({"mismatch_code": FULL}, target(GROUPED), FULL),
        (
            {"own_group_strands_reservation": True},
            target(TARGETED) | place(GroupName="ours"),
            "InsufficientInstanceCapacity",
        ),
        (
            {"interruptible_takes_group": False},
            target(EXTRA, INTERRUPTIBLE) | place(GroupName="ours"),
            "InvalidParameterCombination",
        ),
    ],
)
def test_switches_choose_undocumented_behaviour(start, switch, request_, code):
    cloud = start(switches=switch)
    cloud.aws.add_reservation(id=EXTRA, kind="interruptible")
    cloud.placement_group()
    with refused(code):
        cloud.launch(**request_)


@pytest.mark.parametrize(
    ("request_", "used"),
    [
        ({}, [EXTRA, None]),
        (target(POOL), [EXTRA, None]),
        ({"CapacityReservationSpecification": {"CapacityReservationPreference": "none"}}, [None, None]),
        (target(POOL, CapacityReservationPreference="capacity-reservations-only"), [EXTRA]),
    ],
)
def test_open_reservations_and_groups_spill_into_on_demand_unless_told_not_to(cloud, request_, used):
    cloud.aws.add_reservation(id=EXTRA, kind="open", count=1, resource_group="pool")
    assert [i.get("CapacityReservationId") for i in cloud.launch(MaxCount=2, **request_)] == used


def test_a_resource_group_lists_its_reservations(cloud):
    cloud.aws.add_reservation(id=EXTRA, resource_group="pool")
    groups = cloud.service("resource-groups")
    [member] = groups.list_group_resources(Group=POOL)["Resources"]
    assert member["Identifier"]["ResourceArn"] == described(cloud, EXTRA)["CapacityReservationArn"]
    with refused("NotFoundException"):
        groups.list_group_resources(Group="absent")


def test_a_shared_reservation_has_the_same_zone_id_under_another_name(cloud):
    cloud.aws.add_reservation(id=EXTRA, shared_with=["222222222222"])
    other = Client(cloud.sandbox, "SANDBOX222222222222")
    placement = other.launch(**target(EXTRA))[0]["Placement"]
    assert (placement["AvailabilityZoneId"], placement["AvailabilityZone"]) == ("use1-az1", "us-east-1c")
    assert described(cloud, EXTRA)["AvailableInstanceCount"] == 3
    assert cloud.describe() == []


@pytest.mark.parametrize("control", ["expire-reservation", "remove-reservation"])
@pytest.mark.parametrize(
    ("kind", "market", "state"),
    [
        ("capacity-block", "capacity-block", "terminated"),
        ("interruptible", INTERRUPTIBLE, "terminated"),
        ("targeted", None, "running"),
    ],
)
def test_only_an_ordinary_reservations_instances_outlive_it(cloud, control, kind, market, state):
    cloud.aws.add_reservation(id=EXTRA, kind=kind)
    cloud.launch(**target(EXTRA, market))
    cloud.aws.control(control, {"id": EXTRA})
    [instance] = cloud.describe()
    assert (instance["State"]["Name"], instance.get("CapacityReservationId")) == (state, None)


def test_a_stopped_instance_cannot_restart_into_an_ended_reservation(cloud):
    instance = cloud.launch_one(**target(TARGETED))
    cloud.ec2.stop_instances(InstanceIds=[instance])
    cloud.aws.expire_reservation(TARGETED)
    with refused(VALUE, "expired"):
        cloud.ec2.start_instances(InstanceIds=[instance])


def test_a_scheduled_reservation_is_active_once_its_start_has_passed(start):
    cloud = start(
        reservations=[{"id": BLOCK, "state": "scheduled", "start": -1}, {"id": EXTRA, "start": "3h"}]
    )
    assert [described(cloud, each)["State"] for each in (BLOCK, EXTRA)] == ["active", "scheduled"]
    cloud.aws.control("set-reservation-state", {"id": EXTRA, "state": "active"})
    assert cloud.launch(**target(EXTRA))[0]["CapacityReservationId"] == EXTRA
