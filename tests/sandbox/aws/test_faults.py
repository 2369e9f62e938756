import pytest
from botocore.exceptions import ConnectionClosedError

from tests.sandbox.aws.client import PUBLIC_SUBNET, place, refused


@pytest.mark.parametrize(
    ("fault", "code", "launched"),
    [
        ({"effect": "error"}, "InternalError", 0),
        ({"effect": "error", "code": "OptInRequired"}, "OptInRequired", 0),
        ({"effect": "error-after"}, "InternalError", 1),
        ({"effect": "throttle"}, "RequestLimitExceeded", 0),
        ({"effect": "deny"}, "UnauthorizedOperation", 0),
        ({"effect": "no-capacity"}, "InsufficientInstanceCapacity", 0),
        ({"effect": "no-quota"}, "VcpuLimitExceeded", 0),
    ],
)
def test_a_fault_fails_a_launch_and_a_replay_settles_it(cloud, fault, code, launched):
    cloud.faults.add(action="RunInstances", times=1, **fault)
    with refused(code):
        cloud.launch(ClientToken="t")
    assert len(cloud.aws.instances()) == launched
    cloud.launch(ClientToken="t")
    assert len(cloud.aws.instances()) == 1


def test_a_lost_reply_leaves_the_instance_behind(cloud):
    cloud.faults.add(action="RunInstances", effect="lose-reply")
    with pytest.raises(ConnectionClosedError):
        cloud.launch(ClientToken="t")
    assert len(cloud.describe(Filters=[{"Name": "client-token", "Values": ["t"]}])) == 1


def test_a_fault_in_one_zone_knows_the_zone_of_a_subnet(cloud):
    cloud.faults.add(effect="no-capacity", zone="us-east-1a")
    with refused("InsufficientInstanceCapacity"):
        cloud.launch(SubnetId=PUBLIC_SUBNET)
    cloud.launch(**place(AvailabilityZoneId="use1-az2"))
    assert [call.zone for call in cloud.faults.calls if call.mutating] == ["us-east-1a", "us-east-1b"]


def test_lag_hides_only_what_clients_made(cloud):
    instance = cloud.launch_one()
    cloud.placement_group()
    cloud.faults.add(effect="lag", times=3)
    assert cloud.describe() == []
    with refused("InvalidInstanceID.NotFound"):
        cloud.state(instance)
    assert [g["GroupName"] for g in cloud.ec2.describe_placement_groups()["PlacementGroups"]] == [
        "reserved-group"
    ]
    assert cloud.state(instance) == "running"


def test_paging_starts_with_an_empty_page_and_loses_nothing(cloud):
    launched = cloud.launch(3)
    cloud.faults.add(effect="page")
    pages = cloud.ec2.get_paginator("describe_instances").paginate()
    assert [len(page["Reservations"]) for page in pages] == [0, 1, 1, 1]
    assert {i["InstanceId"] for i in cloud.describe()} == {i["InstanceId"] for i in launched}


def test_one_pending_instance_is_killed(start):
    cloud = start(pending_polls=1)
    cloud.faults.add(effect="kill-pending", code="Server.InsufficientInstanceCapacity")
    cloud.launch(2)
    assert {i["State"]["Name"] for i in cloud.describe()} == {"pending"}
    outcomes = {i["State"]["Name"]: i.get("StateReason", {}).get("Code") for i in cloud.describe()}
    assert outcomes == {"running": None, "terminated": "Server.InsufficientInstanceCapacity"}


def test_each_protocol_denies_in_its_own_words(cloud):
    cloud.faults.add(effect="deny")
    with refused("AccessDenied"):
        cloud.service("sts").get_caller_identity()
    with refused("AccessDeniedException"):
        cloud.service("pricing").get_products(ServiceCode="AmazonEC2")


def test_the_throttling_switch_limits_how_many_instances_are_asked_for(start):
    cloud = start(switches={"throttling": True})
    cloud.launch()
    with refused("RequestLimitExceeded"):
        cloud.launch(MaxCount=1001)
