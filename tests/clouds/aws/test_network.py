import pytest

from fleet_provider.clouds.aws.interfaces import Interface, cluster_layout
from tests.clouds.aws.conftest import new_driver, sent
from tests.support.cloud_driver import OWNERSHIP, refusal, spec_with

VPC = "vpc-0aaaaaaaaaaaaaaa1"
PRIVATE_A, PRIVATE_B = "subnet-0aaaaaaaaaaaaaaa1", "subnet-0aaaaaaaaaaaaaaa2"
PUBLIC_A = "subnet-0bbbbbbbbbbbbbbb1"
STORAGE = "sg-0aaaaaaaaaaaaaaa1"
CLUSTER = spec_with(placement="cluster")


def rules(listed):
    return {(rule.protocol, rule.from_port, rule.to_port, rule.peer) for rule in listed}


@pytest.mark.parametrize(
    ("machine_type", "placement", "kinds"),
    [
        ("p5.48xlarge", "cluster", ["efa"] + ["efa-only"] * 31),
        ("p6-b300.48xlarge", "cluster", ["interface"] + ["efa-only"] * 16),
        ("g6.8xlarge", "cluster", ["efa"]),
        ("g6.xlarge", "cluster", ["interface"]),
        ("p5.48xlarge", "any", ["interface"]),
    ],
)
def test_a_cluster_gets_an_efa_on_every_card_that_takes_one(driver, sandbox, machine_type, placement, kinds):
    spec, offer = spec_with(placement=placement), driver.offer(machine_type)
    (machine,) = driver.run(spec=spec, offer=offer)
    interfaces = sandbox.aws.instances()[0].interfaces
    assert [(interface.card, interface.type) for interface in interfaces] == list(enumerate(kinds))
    assert bool(machine.public_ip) == (len(kinds) == 1)
    assert driver.cloud.check_launch(spec, offer, None, None).address_room == (None if len(kinds) == 1 else 5)


@pytest.mark.parametrize(("cards", "efas", "first", "count"), [(17, 16, "interface", 17), (2, 1, "efa", 1)])
def test_the_layout_follows_from_the_counts_where_cards_are_not_described(cards, efas, first, count):
    network = {"EfaSupported": True, "MaximumNetworkCards": cards, "EfaInfo": {"MaximumEfaInterfaces": efas}}
    layout = cluster_layout(network)
    assert (layout[0], len(layout)) == (Interface(0, 0, first), count)


@pytest.mark.parametrize("action", ["AllocateAddress", "AssociateAddress"])
def test_a_machine_gets_one_address_even_if_a_reply_is_lost(driver, cloud, sandbox, action):
    offer = driver.offer("p4d.24xlarge")
    (machine,) = driver.run(spec=CLUSTER, offer=offer)
    sandbox.faults.add(effect="lose-reply", action=action, times=1)
    sandbox.faults.add(effect="lag", action="DescribeAddresses", times=2)
    address = cloud.assign_public_ip(machine, CLUSTER)
    sandbox.faults.clear()
    assert cloud.assign_public_ip(machine, CLUSTER) is None

    (allocated,) = sandbox.aws.addresses()
    assert (address.id, address.machine_id) == (allocated.id, machine.id)
    assert address in driver.held().support_resources
    assert driver.held().machines[0].public_ip == allocated.public_ip
    assert cloud.check_launch(CLUSTER, offer, None, None).address_room == 4
    cloud.remove(address)
    assert sandbox.aws.addresses() == []


def test_an_address_that_a_dead_run_allocated_is_reused(driver, cloud, sandbox):
    (machine,) = driver.run(spec=CLUSTER, offer=driver.offer("p4d.24xlarge"))
    sandbox.faults.add(effect="deny", action="AssociateAddress", times=1)
    refusal(cloud.assign_public_ip, machine, CLUSTER)
    address = new_driver().cloud.assign_public_ip(machine, CLUSTER)
    assert [(found.id, found.instance) for found in sandbox.aws.addresses()] == [(address.id, machine.id)]


def test_the_address_quota_is_read_or_else_assumed_with_a_warning(start_sandbox):
    sandbox = start_sandbox({"aws": {"quotas": [{"code": "L-0263D0A3", "value": 40}]}})
    driver = new_driver()
    sandbox.faults.add(effect="deny", action="GetServiceQuota", times=1)
    assumed, read = (
        driver.cloud.check_launch(CLUSTER, driver.offer("p5.48xlarge"), None, None) for _ in range(2)
    )
    assert (assumed.address_room, read.address_room, read.warnings) == (5, 40, ())
    assert "servicequotas:GetServiceQuota" in assumed.warnings[0]


def test_a_private_cluster_asks_for_no_address(driver, cloud, sandbox):
    spec = spec_with(placement="cluster", aws={"public_ips": False, "vpc_id": VPC})
    offer = driver.offer("p4d.24xlarge")
    (machine,) = driver.run(spec=spec, offer=offer)
    assert cloud.check_launch(spec, offer, None, None).address_room is None
    assert (cloud.assign_public_ip(machine, spec), sandbox.aws.addresses()) == (None, [])


@pytest.mark.parametrize(
    ("options", "zone", "subnet", "warning"),
    [
        ({"vpc_id": VPC}, "us-east-1a", PUBLIC_A, ""),
        ({"vpc_id": VPC, "public_ips": False}, "us-east-1a", PRIVATE_A, ""),
        ({"subnet_ids": [PUBLIC_A, PRIVATE_B]}, "us-east-1b", PRIVATE_B, "no route to an internet gateway"),
        ({"subnet_ids": [PUBLIC_A], "public_ips": False}, "us-east-1a", PUBLIC_A, "no NAT route"),
    ],
)
def test_the_subnet_is_chosen_by_zone_and_route(driver, sandbox, options, zone, subnet, warning):
    request = driver.request(spec=spec_with(aws=options), offer=driver.offer(zone=zone))
    driver.cloud.launch(request)
    assert [instance.subnet for instance in sandbox.aws.instances()] == [subnet]
    assert [warning in text for text in request.prerequisites.warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("options", "kind", "named"),
    [
        ({"subnet_ids": [PRIVATE_B]}, "not-offered", "us-east-1b"),
        ({"subnet_ids": [PRIVATE_A, "subnet-0fffffffffffffff0"]}, "request", "subnet-0fffffffffffffff0"),
        ({"subnet_ids": [PRIVATE_A], "vpc_id": "vpc-0fffffffffffffff0"}, "request", VPC),
        ({"vpc_id": "vpc-0fffffffffffffff0"}, "request", "aws.vpc_id"),
        ({"security_group_ids": ["sg-0fffffffffffffff0"]}, "request", "aws.security_group_ids"),
        ({"security_group_ids": [STORAGE]}, "request", VPC),
    ],
)
def test_a_network_that_cannot_work_is_refused_by_name(driver, cloud, options, kind, named):
    error = refusal(cloud.check_launch, spec_with(aws=options), driver.offer(), None, None)
    assert error.kind == kind
    assert named in error.message


def test_a_region_without_a_default_vpc_is_passed_over(start_sandbox):
    region = {"name": "us-east-1", "zone_ids": ["use1-az1"], "default_vpc": False}
    start_sandbox({"aws": {"regions": [region], "vpcs": [], "reservations": []}})
    assert refusal(new_driver().request).kind == "region"


def test_the_firewall_has_exactly_the_specs_rules(driver, sandbox):
    driver.open(spec_with(ports=[8888]))
    sandbox.faults.add(effect="lose-reply", action="AuthorizeSecurityGroupIngress", times=1)
    sandbox.faults.add(effect="lose-reply", action="RevokeSecurityGroupIngress", times=1)
    narrow = spec_with(ports=[22, "6000-6010"], source_ranges=["10.0.0.0/8"])
    driver.open(narrow)
    (group,) = sandbox.aws.security_groups()
    within = ("-1", None, None, group.id)
    assert rules(group.ingress) == {within, ("tcp", 22, 22, "10.0.0.0/8"), ("tcp", 6000, 6010, "10.0.0.0/8")}
    assert rules(group.egress) == {within, ("-1", None, None, "0.0.0.0/0")}

    calls = len(sandbox.faults.calls)
    driver.open(narrow)
    assert not any(call.mutating for call in sandbox.faults.calls[calls:])


def test_a_group_of_that_name_that_is_not_ours_is_left_alone(driver, ec2, sandbox):
    ec2.create_security_group(GroupName=f"pulumi-fleet-{OWNERSHIP.fleet}", Description="not ours")
    assert refusal(driver.open).kind == "conflict"
    assert sandbox.aws.security_groups()[0].ingress == ()


def test_the_users_groups_are_added_to_ours_and_can_be_taken_away(driver, cloud, sandbox):
    plain = spec_with(placement="cluster", aws={"vpc_id": VPC})
    extra = spec_with(placement="cluster", aws={"vpc_id": VPC, "security_group_ids": [STORAGE]})
    machines = driver.run(spec=extra, offer=driver.offer("p4d.24xlarge"))
    (anchor,) = driver.held().anchors
    assert set(sandbox.aws.instances()[0].security_groups) == {anchor.id, STORAGE}
    assert refusal(cloud.remove, anchor).kind == "in-use"

    new_driver().cloud.attach_firewalls(machines, plain)
    assert {interface.groups for interface in sandbox.aws.instances()[0].interfaces} == {(anchor.id,)}
    assert len(sent(sandbox, "ModifyNetworkInterfaceAttribute")) == 1
