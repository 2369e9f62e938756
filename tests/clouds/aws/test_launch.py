"""Launches that AWS refuses at first, or answers in a way that its documents leave open."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from fleet_provider.clouds.aws.errors import refusal as classified
from fleet_provider.clouds.aws.machines import machine
from fleet_provider.clouds.aws.reservations import reservation
from fleet_provider.errors import FleetError, LockLost
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.offers import reserved_offers
from fleet_provider.model.desired import StackConfig
from fleet_provider.planning.launch.machines import bare_node, with_machine
from tests.clouds.aws.conftest import new_driver, sent
from tests.lifecycle.cloud.seen import small
from tests.support.cloud_driver import OWNERSHIP, refusal, spec_with
from tests.support.deployment import Deployment

SMALL, LARGE, PRIVATE = (f"subnet-0ccccccccccccccc{n}" for n in (1, 2, 3))
BLOCK = "cr-0123456789abcdef0"
NEW_ACCOUNT = {"id": "111111111111", "access_key": "SANDBOX111111111111", "spot_role": False}


def test_a_new_instance_profile_is_waited_for(driver, sandbox):
    sandbox.aws.add_instance_profile("new")
    driver.cloud.launch(driver.request(spec=spec_with(aws={"instance_profile": "new"})))
    assert (len(sandbox.aws.instances()), len(sent(sandbox, "RunInstances"))) == (1, 3)


def test_a_profile_that_never_appears_is_final_and_the_wait_is_fenced(driver, cloud):
    spec = spec_with(aws={"instance_profile": "typo"}, timeouts={"settle": 0.1})
    error = refusal(cloud.launch, driver.request(spec=spec))
    assert error.kind == "request"
    assert "`aws.instance_profile`" in error.message

    def fence():
        raise LockLost("broken")

    with pytest.raises(LockLost):
        cloud.launch(driver.request(spec=spec_with(aws={"instance_profile": "typo"})), fence=fence)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("InvalidSecurityGroupID.NotFound", "The securityGroup ID does not exist"),
        ("InvalidParameterValue", "The placement group '{}' is not available."),
        ("InvalidPlacementGroup.NotFound", "Not found."),
    ],
)
def test_a_new_group_is_waited_for_under_any_code(driver, cloud, sandbox, code, message):
    group = cloud.make_group(OWNERSHIP, spec_with(), driver.offer()).id
    sandbox.faults.add(action="RunInstances", code=code, message=message.format(group), times=1)
    assert len(cloud.launch(driver.request(placement_group=group))) == 1


def test_an_account_without_the_spot_role_still_gets_on_demand_nodes(start_sandbox):
    sandbox, train = start_sandbox({"aws": {"accounts": [NEW_ACCOUNT]}}), Deployment()
    fields = {"nodes": 1, "backends": ["aws"], "regions": ["us-*"], "instance_types": ["m7i.large"]}
    with pytest.raises(FleetError, match="create-service-linked-role"):
        train.up(spot_policy="spot", **fields)
    train.up(spot_policy="auto", **fields)
    assert [instance.lifecycle for instance in sandbox.aws.instances()] == [None]
    assert "create-service-linked-role" in str(train.log)
    assert len(sent(sandbox, "RunInstances")) == 3


@pytest.mark.parametrize("can_tag", [True, False])
def test_spot_machines_get_their_numbers_without_launch_indexes(start_sandbox, can_tag):
    sandbox, driver = start_sandbox({"aws": {"switches": {"spot_launch_indexes": False}}}), new_driver()
    if not can_tag:
        sandbox.faults.add(effect="deny", action="CreateTags")
    launched = driver.cloud.launch(driver.request((1, 2, 5), offer=driver.offer(market="spot")))
    numbers = {made.id: made.num for made in launched}
    assert sorted(numbers.values()) == [1, 2, 5]
    assert {found.id: found.num for found in driver.held().machines} == numbers
    if can_tag:
        # Each keeps its number when AWS no longer lists the others.
        tagged = {
            instance.id: int(instance.tags["pulumi-fleet:nums"]) for instance in sandbox.aws.instances()
        }
        assert tagged == numbers


@pytest.fixture
def subnets(start_sandbox):
    """One zone with a public subnet of three free addresses, a large one, and a larger private one."""
    ranges = {SMALL: "127.190.0.0/29", LARGE: "127.190.16.0/24", PRIVATE: "127.190.32.0/20"}
    listed = [
        {"id": name, "zone": "us-east-1a", "cidr": cidr, "route": "nat" if name == PRIVATE else "internet"}
        for name, cidr in ranges.items()
    ]
    vpc = {"id": "vpc-0ccccccccccccccc1", "cidr": "127.190.0.0/16", "subnets": listed}
    return start_sandbox({"aws": {"vpcs": [vpc]}})


def launch(driver, sandbox, nums, ids, **fields):
    request = driver.request(nums, spec=spec_with(aws={"subnet_ids": ids}, **fields))
    made = {made.id for made in driver.cloud.launch(request)}
    assert {replayed.id for replayed in driver.cloud.launch(request)} == made
    return {instance.subnet for instance in sandbox.aws.instances() if instance.id in made}


def test_a_launch_takes_the_first_subnet_that_has_room_for_it(subnets):
    driver, ids = new_driver(), [SMALL, LARGE, PRIVATE]
    assert launch(driver, subnets, (0, 1), ids) == {SMALL}
    assert launch(driver, subnets, (2, 3), ids) == {LARGE}


def test_a_cluster_starts_where_it_can_grow(subnets):
    assert launch(new_driver(), subnets, (0,), [SMALL, LARGE], placement="cluster", nodes="1..4") == {LARGE}


def test_a_cluster_grows_in_the_subnet_of_its_nodes(subnets):
    launch(new_driver(), subnets, (0,), [LARGE], placement="cluster")
    assert launch(new_driver(), subnets, (1,), [SMALL, LARGE], placement="cluster") == {LARGE}


@pytest.mark.parametrize(("ids", "is_warned"), [([SMALL], True), ([SMALL, LARGE], False)])
def test_the_plan_warns_if_no_subnet_has_room(subnets, ids, is_warned):
    request = new_driver().request(spec=spec_with(nodes=4, aws={"subnet_ids": ids}))
    assert any("room for 3 more nodes" in warning for warning in request.prerequisites.warnings) == is_warned


def test_a_state_that_we_have_never_seen_is_neither_gone_nor_stopped():
    instance = {
        "InstanceId": "i-1",
        "InstanceType": "q9.huge",
        "Placement": {"AvailabilityZone": "us-east-1a"},
    }
    found = machine(instance | {"State": {"Name": "migrating"}}, OWNERSHIP, 0, "us-east-1")
    assert (found.state, found.alive) == ("pending", True)
    node = bare_node(found)
    assert (node.status, node.reason) == ("unreachable", "the cloud gives its state as migrating")
    starting = instance | {
        "State": {"Name": "pending"},
        "StateReason": {"Code": "pending", "Message": "pending"},
    }
    assert with_machine(node, machine(starting, OWNERSHIP, 0, "us-east-1")).reason == "it is starting"
    assert with_machine(node, replace(found, state="running")).status == "idle"


def test_a_reservation_of_a_type_that_we_have_never_seen_is_not_taken_for_on_demand(sandbox, ec2):
    (listed,) = ec2.describe_capacity_reservations(CapacityReservationIds=[BLOCK])["CapacityReservations"]
    found = reservation(listed | {"ReservationType": "flex"}, BLOCK, "us-east-1", {}, datetime.now(UTC))
    spec = spec_with(reservation=BLOCK)
    (offer,) = asyncio.run(reserved_offers(Clouds(spec, StackConfig()), spec, [found])).values()
    assert (found.kind, found.state, offer.price) == ("aws-unknown", "active", None)


def test_after_a_code_that_we_have_never_seen_the_next_zone_is_tried(sandbox):
    sandbox.faults.add(action="RunInstances", code="NeverSeen", times=1)
    Deployment().up(**small("aws"))
    assert (len(sandbox.aws.instances()), len(sent(sandbox, "RunInstances"))) == (1, 2)


@pytest.mark.parametrize(("code", "launches"), [("NeverSeen", 3), ("InvalidNeverSeen", 1)])
def test_a_code_that_every_type_gets_soon_ends_the_create(sandbox, code, launches):
    sandbox.faults.add(action="RunInstances", code=code, message="Its words.")
    with pytest.raises(FleetError, match=f"{code}: Its words"):
        Deployment().up(
            nodes=1, backends=["aws"], availability_zones=["us-east-1a"], resources={"gpu": "1.."}
        )
    assert (len(sent(sandbox, "RunInstances")), sandbox.leftovers()) == (launches, [])


@pytest.mark.parametrize(
    ("code", "status", "kind"),
    [
        ("InsufficientUltraServerCapacity", 500, "capacity"),
        ("InsufficientCapacityOnHost", 400, "capacity"),
        ("NeverSeen", 400, "request"),
        ("NeverSeen", 503, "transient"),
    ],
)
def test_a_code_that_we_have_never_seen_keeps_its_words(code, status, kind):
    error = classified(code, "Its words.", status)
    assert (error.kind, str(error)) == (kind, f"{code}: Its words.")
