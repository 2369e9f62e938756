"""Where a launch goes after each kind of refusal, and what it leaves behind."""

import pytest

from tests.lifecycle.cloud.seen import (
    LAUNCH,
    REGIONS,
    SMALL,
    ZONES,
    both_clouds,
    launches,
    limit,
    own_groups,
    refusal,
    small,
    vms,
    zones,
)

SOLD_OUT = {"aws": "InsufficientInstanceCapacity", "gcp": "ZONE_RESOURCE_POOL_EXHAUSTED"}
ANY_SMALL = {"instance_types": list(SMALL.values()), "nodes": 1, "readiness": "cloud"}
AWS_IS_CHEAPER = {"m7i.large": 0.01}


@both_clouds
def test_a_cluster_goes_whole_to_the_first_zone_that_holds_it(sandbox, train, cloud):
    limit(sandbox, cloud, 3, 4, 4)
    train.up(**small(cloud, nodes=4, placement="cluster"))

    assert zones(sandbox) == [ZONES[cloud][1]] * 4
    assert own_groups(sandbox) == [vms(sandbox)[0].group]
    assert [call.zone for call in launches(sandbox)] == list(ZONES[cloud][:2])


@both_clouds
def test_when_no_zone_fits_each_has_its_reason_and_nothing_is_left(sandbox, train, cloud):
    limit(sandbox, cloud, 3, 3, 3)
    error = refusal(train.up, **small(cloud, nodes=4, placement="cluster"))

    rows = [line for line in error.splitlines() if SOLD_OUT[cloud] in line]
    assert [row.split()[2:6] for row in rows] == [[zone, "4", "x", SMALL[cloud]] for zone in ZONES[cloud]]
    assert sandbox.leftovers() == []


@both_clouds
def test_a_fleet_that_is_no_cluster_spreads_only_if_no_zone_holds_it(sandbox, train, cloud):
    limit(sandbox, cloud, 3, 2, 0)
    train.up(**small(cloud, nodes=4))

    first, second, _ = ZONES[cloud]
    assert zones(sandbox) == [first, first, first, second]
    assert [one["num"] for one in train.instances] == [0, 1, 2, 3]
    assert "aims for" not in str(train.log)


@pytest.mark.parametrize(("cloud", "placement"), [("gcp", "cluster"), ("aws", "any")])
def test_fewer_nodes_than_the_target_are_accepted_with_a_warning(sandbox, train, cloud, placement):
    limit(sandbox, cloud, 0, 3, 0)
    train.up(**small(cloud, nodes={"min": 2, "target": 4}, placement=placement))

    assert zones(sandbox) == [ZONES[cloud][1]] * 3
    assert "has 3 of the 4 nodes" in str(train.log)
    assert SOLD_OUT[cloud] in str(train.log)


@pytest.mark.parametrize("target", [0, 2])
def test_a_fleet_that_may_be_empty_is_created_when_nothing_can_be_had(sandbox, train, target):
    limit(sandbox, "aws", 0, 0, 0)
    train.up(**small("aws", nodes={"min": 0, "target": target}, placement="cluster"))
    assert (train.outputs["status"], train.instances, own_groups(sandbox)) == ("active", [], [])
    assert ("has 0 of the 2 nodes" in str(train.log)) == bool(target)


def test_a_cluster_would_rather_be_whole_elsewhere_than_short(sandbox, train):
    limit(sandbox, "aws", 3, 0, 4)
    train.up(**small("aws", nodes={"min": 2, "target": 4}, placement="cluster"))
    assert zones(sandbox) == ["us-east-1c"] * 4


def test_nodes_that_fall_short_of_the_minimum_are_ended(sandbox, train):
    limit(sandbox, "aws", 1, 1, 0)
    assert "needs 3 nodes, and could get 2" in refusal(train.up, **small("aws", nodes=3))
    assert sandbox.leftovers() == []


@pytest.mark.parametrize(
    ("cloud", "world"),
    [
        ("aws", {"quotas": [{"code": "L-1216C47A", "value": 2, "region": "us-east-1"}]}),
        ("gcp", {"quotas": {"us-central1/CPUS": 2}}),
    ],
)
def test_a_quota_rules_out_its_region_and_the_fleet_leaves_nothing_there(start_sandbox, train, cloud, world):
    sandbox = start_sandbox({cloud: world})
    train.up(**small(cloud, nodes=2, placement="cluster", regions=["us-*"]))

    assert [call.region for call in launches(sandbox)] == list(REGIONS[cloud])
    assert all(zone.startswith(REGIONS[cloud][1]) for zone in zones(sandbox))
    assert len(own_groups(sandbox)) == 1
    assert len(sandbox.aws.security_groups()) == (cloud == "aws")
    train.destroy()
    assert sandbox.leftovers() == []


@pytest.mark.parametrize(("effect", "tries"), [("no-capacity", 3), ("no-quota", 1), ("deny", 1)])
def test_the_other_cloud_is_next_and_the_first_is_left_empty(start_sandbox, train, effect, tries):
    sandbox = start_sandbox({"faults": [{"effect": effect, "action": "RunInstances"}]})
    train.up(**ANY_SMALL, prices=AWS_IS_CHEAPER, placement="cluster")

    assert [call.service for call in launches(sandbox)] == ["aws"] * tries + ["gcp"]
    assert sandbox.aws.leftovers() == []
    assert train.outputs["security_group_id"] is None
    assert ("UnauthorizedOperation" in str(train.log)) == (effect == "deny")
    # AWS holds nothing of the fleet, so its outage cannot block the destroy.
    sandbox.faults.add(service="aws", effect="deny")
    train.destroy()
    assert sandbox.leftovers() == []


def test_a_global_quota_rules_out_the_whole_cloud(start_sandbox, train):
    sandbox = start_sandbox({"gcp": {"quotas": {"GPUS_ALL_REGIONS": 0}}})
    error = refusal(train.up, **small("gcp", instance_types=["g2-standard-4"], regions=["*"]))
    assert "GPUS_ALL_REGIONS" in error
    assert len(launches(sandbox)) == 1


@pytest.mark.parametrize(("cloud", "code"), [("aws", "InvalidParameterValue"), ("gcp", "400")])
def test_a_bad_request_stops_at_once_with_the_clouds_words(sandbox, train, cloud, code):
    sandbox.faults.add(action=LAUNCH[cloud], code=code, message="the cloud's own words")
    assert "the cloud's own words" in refusal(train.up, **small(cloud, regions=["*"]))
    assert len(launches(sandbox)) == 1
    assert sandbox.leftovers() == []


def test_a_bad_request_after_the_minimum_is_reached_keeps_the_nodes(sandbox, train):
    limit(sandbox, "aws", 1, 0, 0)
    sandbox.faults.add(action="RunInstances", code="InvalidParameterValue", skip=4)
    train.up(**small("aws", nodes={"min": 1, "target": 2}))
    assert zones(sandbox) == ["us-east-1a"]
    assert "InvalidParameterValue" in str(train.log)


def test_auto_tries_spot_first_then_the_same_machine_on_demand(sandbox, train):
    for zone in ZONES["aws"]:
        sandbox.aws.set_capacity(zone, "g6.xlarge", 0, "spot")
    train.up(**small("aws", instance_types=["g6.xlarge", "g6e.48xlarge"], spot_policy="auto"))

    assert [(vm.type, vm.market) for vm in vms(sandbox)] == [("g6.xlarge", "standard")]
    assert len(launches(sandbox)) == 4


def test_failover_stays_under_max_price(sandbox, train):
    for zone in ZONES["aws"]:
        sandbox.aws.set_capacity(zone, "t3.large", 0)
    assert "t3.large" in refusal(train.up, backends=["aws"], nodes=1, max_price=0.09)
    assert len(launches(sandbox)) == 3


def test_retry_goes_on_until_there_is_capacity(sandbox, train):
    sandbox.faults.add(effect="no-capacity", action="RunInstances", times=3)
    train.up(**small("aws", placement="cluster", retry={"duration": "2m"}))
    assert zones(sandbox) == ["us-east-1a"]
    assert len(own_groups(sandbox)) == 1


@pytest.mark.parametrize(("event", "duration"), [("no-capacity", 0.1), ("error", "1h")])
def test_retry_ends_at_its_deadline_and_at_once_for_another_event(sandbox, train, event, duration):
    sandbox.faults.add(effect="no-capacity", action="RunInstances")
    error = refusal(train.up, **small("aws", retry={"on_events": [event], "duration": duration}))
    assert "InsufficientInstanceCapacity" in error
    assert sandbox.leftovers() == []
