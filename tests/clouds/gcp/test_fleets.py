"""Whole fleets, where Google's rules reach past the adapter."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from fleet_provider.engine.saved import outputs_of
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.check_account import check_account
from fleet_provider.model.desired import StackConfig
from fleet_provider.spec import load_spec
from tests.clouds.gcp.driver import Driver
from tests.lifecycle.cloud.seen import changes, own_groups, refusal, small, vms
from tests.support.deployment import Deployment
from tests.support.power import Fleet

UNSEEN = {"backends": ["gcp"], "nodes": 2, "readiness": "cloud"}
ULTRA = UNSEEN | {"reservation": "h200-dense", "placement": "cluster"}


@pytest.fixture
def train(sandbox):
    return Deployment()


def test_types_that_google_sells_only_as_spot_are_not_offered_on_demand(sandbox, train):
    assert "not sold on demand" in refusal(train.preview, **UNSEEN, resources={"gpu": "H200:8"})
    train.up(**UNSEEN | {"nodes": 1}, resources={"gpu": "H100:1"}, spot_policy="auto")
    assert [(vm.type, vm.market) for vm in vms(sandbox)] == [("a3-highgpu-1g", "spot")]


def test_a_degraded_reservation_launches_and_heals(sandbox, train):
    sandbox.gcp.add_reservation(name="sick", machine_type="n2-standard-2", status="DEGRADED", assured_count=3)
    train.up(**UNSEEN, reservation="sick")
    sandbox.gcp.delete_instance(train.instances[0]["instance_id"])
    train.refresh()
    train.up(**UNSEEN, reservation="sick")
    assert (train.outputs["status"], [vm.reservation for vm in vms(sandbox)]) == ("active", ["sick"] * 2)


def test_a_calendar_reservation_is_deferred_until_google_fills_it(sandbox, train):
    start = datetime.now(UTC) + timedelta(days=4)
    window = {"starts_at": start, "delete_at": start + timedelta(days=1)}
    sandbox.gcp.add_reservation(name="week", machine_type="a4-highgpu-8g", dense=True, **window)
    fleet = UNSEEN | {"reservation": "week"}
    assert f"starts at {start:%Y-%m-%d %H:%M} UTC" in refusal(train.preview, **fleet)
    train.up(**fleet, if_not_started="defer")
    assert (train.outputs["status"], vms(sandbox)) == ("scheduled", [])
    sandbox.gcp.start_reservation("week")
    train.refresh()
    train.up(**fleet, if_not_started="defer")
    assert [vm.reservation for vm in vms(sandbox)] == ["week"] * 2


def test_a_named_block_gets_no_policy(sandbox, train):
    train.up(**ULTRA | {"reservation": "h200-dense/reservationBlocks/block-0001"})
    assert [(vm.reservation, vm.group) for vm in vms(sandbox)] == [("h200-dense", None)] * 2
    assert "resourcePolicies.insert" not in changes(sandbox)


def test_a_dense_reservation_that_refuses_our_policy_is_used_without_one(sandbox, train):
    sandbox.faults.add(action="instances.bulkInsert", code="INFEASIBLE", times=1)
    train.up(**ULTRA)
    assert ([vm.group for vm in vms(sandbox)], own_groups(sandbox)) == ([None] * 2, [])


@pytest.mark.parametrize(
    ("gpu", "machine_type", "rdma", "nics"),
    [
        ("GB200", "a4x-highgpu-4g", None, ["GVNIC"]),
        ("GB200", "a4x-highgpu-4g", "rdma", ["GVNIC"] * 2 + ["MRDMA"] * 4),
        ("GB300", "a4x-maxgpu-4g-metal", "rdma-metal", ["IDPF"] * 2 + ["MRDMA"] * 8),
    ],
)
def test_grace_blackwell_nodes_share_one_nvlink_domain(sandbox, train, gpu, machine_type, rdma, nics):
    sandbox.gcp.add_reservation(name="rack", machine_type=machine_type, dense=True, count=36)
    fleet = UNSEEN | {"reservation": "rack", "resources": {"gpu": f"{gpu}:4"}}
    if rdma:
        fleet |= {"placement": "cluster", "gcp": {"extra_networks": ["data-1"], "rdma_network": rdma}}
    assert "at most 18" in refusal(train.preview, **fleet | {"nodes": 19})
    train.up(**fleet)
    (policy,) = (policy for policy in sandbox.gcp.policies() if policy.made_by_client)
    found = [(vm.policies, [nic.type for nic in vm.nics]) for vm in sandbox.gcp.instances()]
    assert (policy.gpu_topology, found) == ("1x72", [([policy.path], nics)] * 2)
    assert train.up(**fleet) == "none"
    train.destroy()
    assert sandbox.leftovers() == []


def test_a_stop_that_erases_titanium_ssds_says_so_first(sandbox):
    sandbox.gcp.add_reservation(name="rack", machine_type="a4x-highgpu-4g", dense=True)
    losses, notes = Fleet(UNSEEN, nodes=1, reservation="rack", resources={"gpu": "GB200:4"}).terms()
    assert ("will be erased" in losses, "kept" in notes) == (True, False)


def test_a_projects_number_and_its_id_are_the_same_project(sandbox, train, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", sandbox.gcp.project_number("team-a"))
    train.up(**UNSEEN, reservation="l4-auto")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "team-a")
    train.destroy()
    assert sandbox.leftovers() == []
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "4711")
    assert "GOOGLE_PROJECT" in refusal(train.up, **small("gcp"))


def test_a_fleet_that_stored_its_projects_number_is_still_found(sandbox, train, monkeypatch):
    number = sandbox.gcp.project_number("team-a")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", number)
    train.up(**small("gcp"))
    for rule in sandbox.gcp.firewalls():
        rule.description = rule.description.replace(json.dumps("team-a"), json.dumps(number))
    (scope,) = train.record.scopes
    train.outputs = outputs_of(replace(train.record, scopes=(replace(scope, account=number),)))
    train.destroy()
    assert sandbox.leftovers() == []


@pytest.mark.parametrize("zone", ["us-central1-a", "us-central1-c"])
def test_machines_of_one_name_in_two_zones_are_two_nodes(sandbox, train, zone):
    train.up(**small("gcp", availability_zones=["us-central1-b"]))
    name, late = train.instances[0]["instance_id"], Driver(train.record.ownership)
    late.launch(late.offer(zone=zone), nums=(0,))

    def seen():
        train.refresh()
        return [(node.instance_id, node.offer.zone) for node in train.record.present]

    both = [(name, "us-central1-b"), (f"{name}.{zone}", zone)]
    assert seen() == seen() == both
    if zone.endswith("a"):
        sandbox.gcp.delete_instance(f"us-central1-b/instances/{name}")
        assert seen() == both[1:]
    train.destroy()
    assert sandbox.leftovers() == []


def check(**fields):
    spec = load_spec(UNSEEN | fields)
    return check_account(Clouds(spec, StackConfig()), "gcp", spec)


def test_check_takes_a_reservation_of_a_type_that_is_not_sold_on_demand(sandbox):
    assert check(reservation="h200-dense").warnings == []
    assert "absent" in check(reservation="h200-dense", gcp={"image": "absent"}).problems[0]


def test_gpus_that_the_image_cannot_drive_are_passed_over_and_never_in_silence(start_gcp):
    card = {"name": "nvidia-tesla-v100", "model": "V100", "memory_mib": 16384, "sku": "V100", "quota": "V100"}
    hosts = [
        {"name": f"n1-highmem-{cpus}", "cpus": cpus, "memory_gb": 13, "attachable": [card["name"]]}
        for cpus in (2, 4, 8)
    ]
    start_gcp(accelerators=[card], machine_types=hosts)
    assert check(resources={"gpu": "V100,A100"}).problems == []
    train = Deployment()
    train.preview(**UNSEEN, resources={"gpu": "V100"})
    assert "cannot drive a V100" in str(train.log)
