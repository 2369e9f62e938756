import pytest

from tests.clouds.gcp.driver import Driver, refusal

DATA = [f"data-{n}" for n in range(1, 5)]
ROCE = {"extra_networks": ["data-1"], "rdma_network": "rdma"}


def rules(sandbox):
    return {rule.name.removeprefix("pulumi-fleet-train-"): rule for rule in sandbox.gcp.firewalls()}


@pytest.mark.parametrize(
    ("machine_type", "options", "nics"),
    [
        ("a3-highgpu-8g", {"extra_networks": DATA}, ["GVNIC"] * 5),
        ("a3-ultragpu-8g", ROCE, ["GVNIC"] * 2 + ["MRDMA"] * 8),
    ],
)
def test_a_cluster_gets_its_fabric_and_a_rule_for_each_extra_network(sandbox, machine_type, options, nics):
    fleet = Driver(placement="cluster", gcp=options)
    offer = fleet.offer(machine_type, market="spot")
    tcpx = ["plain TCP" in warning for warning in fleet.check_launch(machine_type).warnings]
    assert tcpx == ([] if "MRDMA" in nics else [True])
    fleet.open_firewall()
    group = fleet.cloud.make_group(fleet.ownership, fleet.spec, offer)
    (machine,) = fleet.launch(offer, group=group.id, nums=(0,))
    (vm,) = sandbox.gcp.instances()
    assert [nic.type for nic in vm.nics] == nics
    assert (machine.private_ip, machine.placement_group) == (vm.nics[0].ip, group.id)
    assert {rule.network for rule in sandbox.gcp.firewalls()} == {
        n.network for n in vm.nics if n.type == "GVNIC"
    }
    assert rules(sandbox)["nic1"].source_ranges == ["127.194.0.0/20"]
    assert all(rule.target_tags == vm.tags for rule in sandbox.gcp.firewalls())


@pytest.mark.parametrize(
    ("machine_type", "placement", "options", "words"),
    [
        ("a4-highgpu-8g", "cluster", {}, "is off. To turn it on, name 1 in `gcp.extra_networks` and a RoCE"),
        ("a3-megagpu-8g", "cluster", {}, "name 8 in `gcp.extra_networks`."),
        ("a3-highgpu-8g", "any", {"extra_networks": DATA}, "need `placement: cluster`"),
        ("n2-standard-2", "cluster", ROCE, "has no fast fabric"),
    ],
)
def test_a_fabric_that_is_off_warns(sandbox, machine_type, placement, options, words):
    (warning,) = Driver(placement=placement, gcp=options).check_launch(machine_type).warnings
    assert words in warning


@pytest.mark.parametrize(
    ("machine_type", "zone", "options", "kind"),
    [
        ("a3-highgpu-8g", "us-central1-a", {"extra_networks": DATA[:3]}, "request"),
        ("a3-highgpu-8g", "us-central1-a", {"extra_networks": [*DATA[:3], "default"]}, "request"),
        ("a3-ultragpu-8g", "us-central1-a", {"extra_networks": ["data-1"]}, "request"),
        ("a3-ultragpu-8g", "us-central1-a", ROCE | {"rdma_network": "data-2"}, "request"),
        ("a3-ultragpu-8g", "us-central1-a", ROCE | {"rdma_network": "rdma-metal"}, "request"),
        ("a4x-maxgpu-4g-metal", "us-central1-a", ROCE, "request"),
        ("a3-ultragpu-8g", "us-central1-b", ROCE, "not-offered"),
        ("n2-standard-2", "us-central1-a", {"network": "absent"}, "request"),
        (
            "n2-standard-2",
            "us-central1-a",
            {"subnetworks": ["regions/us-central1/subnetworks/absent"]},
            "request",
        ),
        (
            "n2-standard-2",
            "us-central1-a",
            {"network": "default", "subnetworks": ["private-us-central1"]},
            "request",
        ),
        ("n2-standard-2", "us-central1-a", {"subnetworks": ["private-us-east4"]}, "not-offered"),
    ],
)
def test_networks_that_do_not_fit_are_refused(sandbox, machine_type, zone, options, kind):
    assert refusal(Driver(placement="cluster", gcp=options).check_launch, machine_type, zone).kind == kind


@pytest.mark.parametrize(
    ("options", "project"),
    [
        ({"network": "private"}, "team-a"),
        ({"subnetworks": ["private-us-central1", "private-us-east4"]}, "team-a"),
        (
            {"network": "projects/central/global/networks/private", "subnetworks": ["private-us-east4"]},
            "central",
        ),
        ({"subnetworks": ["projects/central/regions/us-east4/subnetworks/private-us-east4"]}, "central"),
    ],
)
def test_the_subnet_is_chosen_by_region_and_the_rules_lie_with_its_network(sandbox, options, project):
    fleet = Driver(gcp=options)
    fleet.open_firewall("us-east4")
    fleet.launch(fleet.offer(zone="us-east4-b"), nums=(0,))
    (vm,) = sandbox.gcp.instances()
    assert vm.nics[0].subnetwork == f"projects/{project}/regions/us-east4/subnetworks/private-us-east4"
    assert {(rule.project, rule.network) for rule in sandbox.gcp.firewalls()} == {
        (project, vm.nics[0].network)
    }
    for support_resource in fleet.list_resources().support_resources:
        fleet.cloud.remove(support_resource)
    assert sandbox.gcp.firewalls() == []


def test_a_type_without_local_ssds_has_its_siblings_fabric(start_gcp):
    start_gcp(machine_types=[{"name": "a3-ultragpu-8g-nolssd", "cpus": 224, "memory_gb": 2952}])
    (warning,) = Driver(placement="cluster").check_launch("a3-ultragpu-8g-nolssd").warnings
    assert "(RoCE) is off" in warning


@pytest.mark.parametrize("by_number", [False, True])
def test_in_a_shared_vpc_all_networks_are_the_host_projects(sandbox, by_number):
    host = sandbox.gcp.project_number("central") if by_number else "central"
    fleet = Driver(placement="cluster", gcp=ROCE | {"network": f"projects/{host}/global/networks/default"})
    fleet.open_firewall()
    fleet.launch(fleet.offer("a3-ultragpu-8g", market="spot"), nums=(0,))
    assert {nic.network.split("/")[1] for nic in sandbox.gcp.instances()[0].nics} == {"central"}


def test_the_rules_of_another_project_on_a_shared_vpc_are_not_ours(sandbox):
    shared = {"network": "projects/central/global/networks/private"}
    Driver(gcp=shared | {"project": "team-b"}).open_firewall()
    fleet = Driver(gcp=shared)
    assert not fleet.list_resources()
    assert refusal(fleet.open_firewall).kind == "conflict"


def test_the_ingress_rule_follows_the_spec(sandbox, fleet):
    fleet.open_firewall()
    internal = rules(sandbox)["internal"]
    assert (internal.source_ranges, internal.source_tags) == ([], ["pulumi-fleet-train-node"])
    Driver(ports=[8888, "6000-6010"], source_ranges=["203.0.113.0/24"]).open_firewall()
    ingress = rules(sandbox)["ingress"]
    assert [(entry["IPProtocol"], set(entry["ports"])) for entry in ingress.allowed] == [
        ("tcp", {"22", "8888", "6000-6010"})
    ]
    assert ingress.source_ranges == ["203.0.113.0/24"]
