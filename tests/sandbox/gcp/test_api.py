import re

import pytest
from pydantic import ValidationError

from fleet_sandbox.gcp.world import GcpWorld
from tests.sandbox.gcp.client import REGION, ZONE, Client, outcome

VMS = f"/compute/v1/projects/team-a/zones/{ZONE}/instances"
SKUS = "/v1/services/6F81-5844-456A/skus"


@pytest.mark.parametrize(
    ("token", "project", "expected"),
    [
        ("team-b-token", "team-a", "403"),
        (None, "none", "404"),
        ("team-b-token", "team-b", "ok"),
    ],
)
def test_a_token_reaches_only_its_projects(cloud, token, project, expected):
    assert outcome(lambda: Client(cloud.sandbox, token, project).call("Projects.get")).startswith(expected)


@pytest.mark.parametrize("path", [VMS, SKUS])
@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer unknown"}])
def test_a_request_without_a_known_token_is_refused(cloud, path, headers):
    # The clients turn a 401 into an attempt to refresh the token, so they never show it.
    assert cloud.raw("GET", path, headers=headers).status_code == 401


@pytest.mark.parametrize(
    ("action", "request_"),
    [
        ("Instances.insert_unary", {"zone": ZONE, "instance_resource": {"name": "a"}}),
        ("Instances.suspend_unary", {"zone": ZONE, "instance": "a"}),
        ("Addresses.list", {"region": REGION}),
        ("Instances.list", {"zone": ZONE, "order_by": "name"}),
        ("Instances.list", {"zone": ZONE, "filter": "cpuPlatform = x"}),
        ("Instances.list", {"zone": ZONE, "filter": "name = vm*"}),
        ("Firewalls.list", {"filter": "labels.a = b"}),
    ],
)
def test_what_is_not_modelled_is_refused(cloud, action, request_):
    assert outcome(lambda: cloud.call(action, **request_)).startswith("400 sandboxNotModelled")


@pytest.mark.parametrize("body", [b"{", b'{"cuont": 1}', b'{"count": "two"}', b"[1]", b"\xff"])
def test_a_body_that_googles_types_reject_is_refused(cloud, body):
    assert (
        cloud.raw("POST", f"{VMS}/bulkInsert", data=body).json()["error"]["errors"][0]["reason"]
        == "parseError"
    )


def test_filters_select(cloud):
    cloud.launch({"labels": {"fleet": "x"}}, prefix="a")
    cloud.launch({"labels": {"fleet": "y"}}, prefix="b")
    cloud.launch(prefix="c")
    expected = {
        'labels.fleet = "x"': "a",
        "labels.fleet:*": "ab",
        "labels.fleet != x": "bc",
        '(labels.fleet = "x") (name = "b-0")': "",
        "(name = a-0) OR (name = c-0) AND labels.fleet:*": "a",
        "name eq '[bc]-.*'": "bc",
        "name ne a.*": "bc",
    }
    assert {text: "".join(name[0] for name in cloud.names(filter=text)) for text in expected} == expected


@pytest.mark.parametrize(
    "text", ["(name eq a.*) (labels.a = b)", "name =", "(name = a", "name = a OR", "name eq '['"]
)
def test_a_malformed_filter_is_refused(cloud, text):
    assert "Invalid list filter" in outcome(lambda: cloud.names(filter=text))


def test_an_aggregated_list_has_empty_scopes_and_no_other_projects_vms(cloud):
    cloud.launch(zone="us-east4-b")
    Client(cloud.sandbox, project="team-b").launch()
    found = {scope: len(each.instances) for scope, each in cloud.call("Instances.aggregated_list")}
    assert (len(found), found["zones/us-east4-b"], sum(found.values())) == (9, 1, 1)


def test_an_operation_is_unfinished_for_the_polls_that_the_world_sets(start_cloud):
    cloud = start_cloud(operation_polls=3)
    operation = cloud.submit()
    assert [cloud.poll(operation, "get").status.name for _ in range(4)] == ["RUNNING"] * 3 + ["DONE"]


@pytest.mark.parametrize(
    ("action", "request_", "name"),
    [
        ("Zones.list", {}, "europe-west4-c"),
        ("Regions.list", {}, "us-east4"),
        ("Networks.list", {}, "data-4"),
        ("Subnetworks.list", {"region": REGION}, "rdma-7"),
        ("AcceleratorTypes.list", {"zone": ZONE}, "nvidia-tesla-t4"),
        ("MachineTypes.list", {"zone": ZONE, "max_results": 3}, "n4-standard-2"),
        ("ResourcePolicies.list", {"region": REGION}, "reserved-policy"),
        ("Subnetworks.aggregated_list", {}, "private-us-east4"),
        ("AcceleratorTypes.aggregated_list", {}, "nvidia-b200"),
        ("MachineTypes.aggregated_list", {}, "c4a-standard-4"),
        ("Reservations.aggregated_list", {}, "h200-dense"),
        ("ResourcePolicies.aggregated_list", {}, "reserved-policy"),
    ],
)
def test_the_default_world_is_listed(cloud, action, request_, name):
    assert any(f'name: "{name}"' in str(item) for item in cloud.call(action, **request_))


def test_descriptions_have_googles_shapes(cloud):
    a3 = cloud.call("MachineTypes.get", zone=ZONE, machine_type="a3-highgpu-8g")
    gpus = a3.accelerators[0].guest_accelerator_count
    assert (a3.guest_cpus, a3.memory_mb, gpus, a3.bundled_local_ssds.partition_count) == (208, 1916928, 8, 16)
    assert cloud.call("Networks.get", network="rdma").network_profile.endswith(f"/{ZONE}-vpc-roce")
    image = cloud.call("Images.get_from_family", project="ubuntu-os-cloud", family="ubuntu-2404-lts-arm64")
    assert cloud.call("Images.get", project="ubuntu-os-cloud", image=image.name).architecture == "ARM64"


def test_a_world_adds_machine_types(start_cloud):
    cloud = start_cloud(machine_types=[{"name": "z9-new-4", "cpus": 4, "memory_gb": 8}])
    assert (
        outcome(lambda: cloud.launch({"machineType": "z9-new-4"}))
        == outcome(lambda: cloud.launch(prefix="b"))
        == "ok"
    )


def test_the_billing_catalogue_pages_and_prices_by_region(cloud):
    skus, token = [], ""
    while not skus or token:
        page = cloud.raw("GET", SKUS, params={"pageSize": 200, "pageToken": token}).json()
        skus, token = skus + page["skus"], page["nextPageToken"]
    assert skus == cloud.raw("GET", SKUS).json()["skus"]
    prices = {
        sku["description"]: sku["pricingInfo"][0]["pricingExpression"]["tieredRates"][0]["unitPrice"]
        for sku in skus
    }
    assert prices["Nvidia H100 80GB GPU running in Americas"] == {
        "currencyCode": "USD",
        "units": "9",
        "nanos": 800_000_000,
    }
    assert prices["Nvidia H100 80GB GPU running in Virginia"]["units"] == "11"
    assert "Commitment v1: N2 Cpu in Americas for 1 Year" in prices


def test_the_billing_api_can_be_disabled(start_cloud):
    assert start_cloud(billing_enabled=False).raw("GET", SKUS).status_code == 403


@pytest.mark.parametrize(
    ("world", "expected"),
    [
        ({"reservation": []}, "Extra inputs"),
        ({"reservations": [{"name": "a", "machine_type": "x"}]}, "'x' is no type"),
        ({"reservations": [{"name": "a", "machine_type": "a4-highgpu-8g"}]}, "only densely"),
        ({"quotas": {"CPU": 1}}, "no quota metric"),
        ({"capacity": {"mars": 1}}, "no zone"),
        (
            {
                "networks": [
                    {"name": "a", "subnets": [{"name": "a", "region": REGION, "cidr": "10.0.0.0/24"}]}
                ]
            },
            "127.192",
        ),
    ],
)
def test_a_bad_world_is_refused(world, expected):
    with pytest.raises(ValidationError, match=re.escape(expected)):
        GcpWorld.model_validate(world)


@pytest.mark.parametrize(
    ("action", "arguments", "expected"),
    [
        ("explode", {}, "no action"),
        ("stop-instance", {"name": "none"}, "does not exist"),
        ("stop-instance", {}, "Missing"),
        ("set-reservation-status", {"name": "gpu-a", "status": "FINE"}, "READY"),
        ("set-capacity", {"zone": ZONE, "count": -1}, "greater than"),
    ],
)
def test_a_bad_control_is_refused(cloud, action, arguments, expected):
    with pytest.raises(ValueError, match=expected):
        cloud.gcp.control(action, arguments)
