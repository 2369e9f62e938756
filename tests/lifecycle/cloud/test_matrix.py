"""Cloud x reservation kind x placement x market, judged by what exists afterwards."""

import pytest

from fleet_provider.spec import SpecError
from tests.lifecycle.cloud.seen import (
    LAUNCH,
    Vm,
    both_clouds,
    changes,
    launches,
    own_groups,
    refusal,
    small,
    vms,
)

CR = "cr-00000000000000001"
GROUP_ARN = "arn:aws:resource-groups:us-east-1:111111111111:group/team"
OWN = "a group of the fleet's own"
AWS = {"id": CR, "instance_type": "m7i.large", "zone": "us-east-1b"}
GCP = {"name": "held", "machine_type": "n2-standard-2", "zone": "us-central1-b"}
BLOCK = AWS | {"kind": "capacity-block", "instance_type": "p5.4xlarge"}
DENSE = GCP | {"dense": True, "machine_type": "a3-ultragpu-8g"}
INTERRUPTIBLE = "interruptible-capacity-reservation"
OTHER_ACCOUNT = {"owner": "222222222222", "shared_with": ["111111111111"]}
OTHER_PROJECT = {"project": "central", "shared_with": ["team-a"]}

# The cloud, the reservation, how the spec names it, the launch's market, and its group by placement.
RESERVED = {
    "aws-targeted": ("aws", AWS, CR, "standard", None, OWN),
    "aws-open": ("aws", AWS | {"kind": "open"}, CR, "standard", None, OWN),
    "aws-future-dated": ("aws", AWS | {"kind": "future-dated"}, CR, "standard", None, OWN),
    "aws-block": ("aws", BLOCK, CR, "capacity-block", None, None),
    "aws-interruptible": ("aws", AWS | {"kind": "interruptible"}, CR, INTERRUPTIBLE, None, OWN),
    "aws-in-a-group": ("aws", AWS | {"placement_group": "theirs"}, CR, "standard", "theirs", "theirs"),
    "aws-dedicated": ("aws", AWS | {"tenancy": "dedicated"}, CR, "standard", None, OWN),
    "aws-shared": ("aws", AWS | OTHER_ACCOUNT, CR, "standard", None, OWN),
    "aws-resource-group": ("aws", AWS | {"resource_group": "team"}, GROUP_ARN, "standard", None, OWN),
    "gcp-specific": ("gcp", GCP, "held", "standard", None, None),
    "gcp-with-a-policy": ("gcp", GCP | {"policy": "theirs"}, "held", "standard", "theirs", "theirs"),
    "gcp-dense": ("gcp", DENSE, "held", "reservation_bound", None, OWN),
    "gcp-automatic": ("gcp", GCP | {"specific": False}, "held", "standard", None, None),
    "gcp-shared": ("gcp", GCP | OTHER_PROJECT, "projects/central/reservations/held", "standard", None, None),
}  # fmt: skip
P5_4XLARGE = {
    "name": "p5.4xlarge",
    "vcpus": 16,
    "memory_mib": 262144,
    "accelerator": {"name": "H100", "count": 1, "memory_mib": 81920},
    "efa_interfaces": 1,
    "capacity_block": True,
}
placements = pytest.mark.parametrize("placement", ["any", "cluster"])


def _group(sandbox, expected):
    made = own_groups(sandbox)
    assert len(made) == (expected == OWN)
    return made[0] if made else expected


@placements
@pytest.mark.parametrize("kind", RESERVED)
def test_reserved_nodes_consume_the_reservation(start_sandbox, train, kind, placement):
    cloud, held, reference, sold_as, *groups = RESERVED[kind]
    sandbox = start_sandbox({"aws": {"instance_types": [P5_4XLARGE]}})
    getattr(sandbox, cloud).add_reservation(**held)
    fleet = {"nodes": 2, "reservation": reference, "placement": placement, "readiness": "cloud"}
    group = groups[placement == "cluster"]
    machine, name = held.get("instance_type") or held["machine_type"], held.get("id") or held["name"]

    with pytest.raises(SpecError, match="does not go with `reservation`"):
        train.up(**fleet, spot_policy="spot")
    for count, market in enumerate(("on-demand", "auto"), start=1):
        train.up(**fleet, spot_policy=market, preflight="on" if count == 1 else "off")
        assert vms(sandbox) == [Vm(held["zone"], machine, sold_as, name, _group(sandbox, group))] * 2
        assert len(launches(sandbox)) == count
        assert {one.tenancy for one in sandbox.aws.instances()} <= {held.get("tenancy", "default")}
        assert {one.project for one in sandbox.gcp.instances()} <= {"team-a"}
        assert all(one["reservation"].endswith(name) and not one["spot"] for one in train.instances)
        train.destroy()
        assert sandbox.leftovers() == []
    theirs = [one.name for one in (*sandbox.aws.placement_groups(), *sandbox.gcp.policies())]
    assert ("theirs" in theirs) == (group == "theirs")


@pytest.mark.parametrize(
    ("market", "sold_as"), [("on-demand", "standard"), ("spot", "spot"), ("auto", "spot")]
)
@placements
@both_clouds
def test_unreserved_nodes_come_from_the_market_asked_for(sandbox, train, cloud, placement, market, sold_as):
    train.up(**small(cloud, nodes=2, placement=placement, spot_policy=market))

    first, second = vms(sandbox)
    assert first == second
    assert (first.market, first.reservation) == (sold_as, None)
    assert first.group == _group(sandbox, OWN if placement == "cluster" else None)
    assert len(launches(sandbox)) == 1
    assert [one["spot"] for one in train.instances] == [sold_as == "spot"] * 2
    assert train.outputs["price_per_hour"] == pytest.approx(2 * train.instances[0]["price_per_hour"])
    train.destroy()
    assert sandbox.leftovers() == []


@both_clouds
def test_a_cluster_of_64_takes_one_launch_request(sandbox, train, cloud):
    train.up(**small(cloud, nodes=64, placement="cluster", timeouts={"ready": 120}))

    assert [call.action for call in launches(sandbox)] == [LAUNCH[cloud]]
    assert len(vms(sandbox)) == 64
    assert len(set(vms(sandbox))) == 1
    assert [one["num"] for one in train.instances] == list(range(64))


def test_a_cluster_skips_types_that_cannot_join_one(sandbox, train):
    train.preview(backends=["aws"], nodes=2, placement="cluster")
    assert "2 x m7i.large" in str(train.log)
    assert "3 cannot join a cluster" in str(train.log)

    error = refusal(train.up, backends=["aws"], nodes=2, placement="cluster", instance_types=["t3.large"])
    assert "3 cannot join a cluster" in error
    assert changes(sandbox) == []
