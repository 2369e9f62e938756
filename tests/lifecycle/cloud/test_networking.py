"""Firewalls, fast networks, the user's own networks, and scarce public addresses."""

import boto3

from tests.lifecycle.cloud.seen import changes, launches, refusal, small
from tests.support.deployment import Deployment

PRIVATE_SUBNETS = [f"subnet-0aaaaaaaaaaaaaaa{n}" for n in (1, 2, 3)]
STORAGE_GROUP = "sg-0aaaaaaaaaaaaaaa1"
EFA = {"backends": ["aws"], "instance_types": ["p4d.24xlarge"], "placement": "cluster"}
NARROW = {"ports": [8888], "source_ranges": ["203.0.113.0/24"]}


def _address_quota(count):
    return {"aws": {"quotas": [{"code": "L-0263D0A3", "value": count}]}}


def test_aws_nodes_are_closed_but_for_what_was_asked(sandbox, train):
    train.up(**small("aws", **NARROW))
    (node,), (group,) = sandbox.aws.instances(), sandbox.aws.security_groups()
    assert {(rule.protocol, rule.from_port, rule.peer) for rule in group.ingress} == {
        ("tcp", 22, "203.0.113.0/24"),
        ("tcp", 8888, "203.0.113.0/24"),
        ("-1", None, group.id),
    }
    assert node.security_groups == (group.id,) == (train.outputs["security_group_id"],)
    assert node.metadata_options["HttpTokens"] == "required"
    assert [disk.encrypted for disk in node.disks] == [True]
    assert '"ssh_pwauth": false' in node.user_data
    assert "PRIVATE KEY" not in node.user_data
    assert "whole internet" not in str(train.log)


def test_gcp_nodes_are_closed_but_for_what_was_asked(sandbox, train):
    train.up(**small("gcp", **NARROW))
    (node,), rules = sandbox.gcp.instances(), sandbox.gcp.firewalls()
    internal, ingress = sorted(rules, key=lambda rule: bool(rule.source_ranges))
    assert internal.source_tags == internal.target_tags == ingress.target_tags == node.tags
    assert (internal.source_ranges, ingress.source_ranges) == ([], ["203.0.113.0/24"])
    assert [port for allowed in ingress.allowed for port in allowed["ports"]] == ["22", "8888"]
    assert (node.metadata["block-project-ssh-keys"].upper(), node.service_accounts) == ("TRUE", [])


def test_the_plan_warns_of_ssh_that_is_open_to_the_whole_internet(sandbox, train):
    train.preview(**small("aws"))
    assert any("whole internet" in warning for warning in train.log.warnings)


def test_each_card_gets_an_efa_and_the_addresses_go_with_the_fleet(sandbox, train):
    train.up(**EFA, nodes=2)
    for node in sandbox.aws.instances():
        assert [(one.card, one.type.startswith("efa")) for one in node.interfaces] == [
            (n, True) for n in range(4)
        ]
        assert node.automatic_ip is None
    assert sorted(train.outputs["addresses"]) == sorted(one.public_ip for one in sandbox.aws.addresses())
    assert len(train.outputs["addresses"]) == 2
    train.destroy()
    assert sandbox.leftovers() == []


def test_past_the_address_quota_the_first_node_is_the_jump_host(start_sandbox, train):
    sandbox = start_sandbox(_address_quota(2))
    train.preview(**EFA, nodes=3)
    assert "jump host" in str(train.log)
    train.up(**EFA, nodes=3, setup='touch "$HOME/ran"')
    train.refresh()

    (address,) = sandbox.aws.addresses()
    assert train.instances[0]["hostname"] == address.public_ip
    assert train.statuses == ["idle"] * 3
    assert all((one.guest.home / "ran").exists() for one in sandbox.aws.instances())
    train.destroy()
    assert sandbox.leftovers() == []


def test_addresses_that_run_out_during_the_launch_cost_no_machine(start_sandbox, train):
    sandbox = start_sandbox(_address_quota(3))
    ec2, taken = boto3.client("ec2", "us-east-1"), []

    def take_one(call, moment):
        if (call.action, moment) == ("RunInstances", "after"):
            taken.append(ec2.allocate_address()["AllocationId"])

    with sandbox.faults.watch(take_one):
        train.up(**EFA, nodes=3, setup="true")
    assert any("ran out during the launch" in warning for warning in train.log.warnings)
    addresses = train.outputs["addresses"]
    train.refresh()
    assert (train.statuses, train.outputs["addresses"]) == (["idle"] * 3, addresses)
    assert (len(launches(sandbox)), sum(bool(one.public_ip) for one in sandbox.aws.instances())) == (1, 2)
    train.destroy()
    ec2.release_address(AllocationId=taken[0])
    assert sandbox.leftovers() == []


def test_a_jump_node_that_comes_up_bad_is_replaced(start_sandbox, train):
    sandbox = start_sandbox(_address_quota(1))
    broken = []

    def break_the_first(call, moment):
        if call.action == "login" and not broken:
            broken.append(sandbox.guests[call.host])
            broken[0].lose_gpu()

    with sandbox.faults.watch(break_the_first):
        train.up(**EFA, nodes=2, setup="true")
    train.refresh()
    assert broken[0].destroyed
    assert (train.statuses, len(sandbox.aws.addresses())) == (["idle"] * 2, 1)


def test_a_jump_node_that_never_answers_is_replaced_and_those_behind_it_stay(start_sandbox, train):
    sandbox = start_sandbox(_address_quota(1))
    silent = []

    def silence_the_first(call, moment):
        if (call.action, moment) == ("AssociateAddress", "after") and not silent:
            silent.extend(one.guest for one in sandbox.aws.instances() if one.public_ip)
            sandbox.faults.add(service="ssh", action="login", effect="deny", host=silent[0].name)

    with sandbox.faults.watch(silence_the_first):
        train.up(**EFA, nodes=2, timeouts={"ready": 6})
    assert silent[0].destroyed
    assert (train.statuses, len(sandbox.aws.addresses()), len(launches(sandbox))) == (["idle"] * 2, 1, 2)
    assert len([warning for warning in train.log.warnings if "Launching it again" in warning]) == 1


def test_with_no_address_to_be_had_the_preview_fails_with_the_remedy(start_sandbox, train):
    sandbox = start_sandbox(_address_quota(0))
    assert "aws.public_ips=False" in refusal(train.preview, **EFA, nodes=2)
    assert changes(sandbox) == []


def test_private_nodes_in_the_users_vpc_are_reached_through_a_jump_host(sandbox, train):
    sandbox.aws.add_reservation(id="cr-00000000000000001", instance_type="m7i.large", zone="us-east-1c")
    aws = {"subnet_ids": PRIVATE_SUBNETS, "security_group_ids": [STORAGE_GROUP], "public_ips": False}
    aws["instance_profile"] = "fleet-node"
    jump = {"hostname": "gpu1", "user": "ml", "identity_file": str(sandbox.identity_file)}
    train.up(nodes=1, reservation="cr-00000000000000001", aws=aws, login={"proxy_jump": jump})

    (node,) = sandbox.aws.instances()
    assert (node.subnet, node.public_ip) == (PRIVATE_SUBNETS[2], None)
    assert set(node.security_groups) == {STORAGE_GROUP, train.outputs["security_group_id"]}
    assert node.instance_profile.endswith("fleet-node")
    assert (train.outputs["addresses"], train.statuses) == ([node.private_ip], ["idle"])
    train.destroy()
    assert sandbox.leftovers() == []


def test_private_nodes_in_the_users_gcp_network_are_reached_through_a_jump_host(sandbox, train):
    gcp = {"network": "private", "public_ips": False, "network_tags": ["storage"]}
    gcp["service_account"] = "trainer@team-a.iam.gserviceaccount.com"
    jump = {"hostname": "gpu1", "user": "ml", "identity_file": str(sandbox.identity_file)}
    train.up(**small("gcp", readiness="ssh", gcp=gcp, login={"proxy_jump": jump}))

    (node,) = sandbox.gcp.instances()
    assert (node.nics[0].network.rpartition("/")[2], node.external_ip) == ("private", None)
    assert "storage" in node.tags
    assert [account["email"] for account in node.service_accounts] == [gcp["service_account"]]
    assert train.statuses == ["idle"]


def test_zones_without_one_of_the_users_subnets_are_passed_over(sandbox, train):
    train.up(**small("aws", aws={"subnet_ids": PRIVATE_SUBNETS[2:], "public_ips": False}))
    assert [one.subnet for one in sandbox.aws.instances()] == PRIVATE_SUBNETS[2:]


def test_a_wrong_network_or_image_fails_in_preview(sandbox, train):
    for cloud, options in (
        ("aws", {"subnet_ids": ["subnet-0ffffffffffffffff"]}),
        ("aws", {"security_group_ids": ["sg-0ffffffffffffffff"]}),
        ("aws", {"image": "ami-0ffffffffffffffff"}),
        ("gcp", {"network": "missing"}),
        ("gcp", {"image": "missing"}),
    ):
        error = refusal(train.preview, **small(cloud, **{cloud: options}))
        assert "0ffffffffffffffff" in error or "missing" in error


def test_what_a_launch_would_be_refused_for_shows_in_preview(start_sandbox, train):
    regions = [{"name": "us-east-1", "zone_ids": ["use1-az1"]}]
    regions.append({"name": "us-west-2", "zone_ids": ["usw2-az1"], "default_vpc": False})
    start_sandbox({"aws": {"regions": regions, "reservations": [], "vpcs": []}})
    assert "has no default VPC" in refusal(train.preview, **small("aws", regions=["us-west-2"]))
    assert "65,536 at most" in refusal(train.preview, **small("aws", resources={"disk": "100TB"}))
    train.preview(**small("aws", ports=list(range(8000, 8118, 2))))
    assert "61 security group rules" in str(train.log)


def test_the_plan_warns_that_one_clouds_options_do_not_hold_on_the_other(sandbox, train):
    train.preview(nodes=1, aws={"public_ips": False})
    assert any("may launch on gcp" in warning for warning in train.log.warnings)


def test_a3_nodes_join_the_named_networks_or_the_plan_warns(sandbox):
    fleet = {"reservation": "h200-dense", "nodes": 1, "placement": "cluster", "readiness": "cloud"}
    plain, fast = Deployment(), Deployment()
    plain.preview(**fleet)
    fast.up(**fleet, gcp={"extra_networks": ["data-1"], "rdma_network": "rdma"})

    assert "rdma_network" in str(plain.log)
    assert "rdma_network" not in str(fast.log)
    assert [nic.type for nic in sandbox.gcp.instances()[0].nics] == ["GVNIC"] * 2 + ["MRDMA"] * 8
    fast.destroy()
    assert sandbox.leftovers() == []
