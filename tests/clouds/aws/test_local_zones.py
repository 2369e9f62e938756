"""Local Zones, and the GB200 machines that are sold only there."""

import json
import os
from pathlib import Path

import pytest

from fleet_provider.errors import FleetError
from tests.clouds.aws.conftest import new_driver, search, sent
from tests.lifecycle.cloud.seen import small
from tests.support.cloud_driver import refusal, spec_with
from tests.support.deployment import Deployment

DALLAS, SUBNET, BLOCK = "us-east-1-dfw-2a", "subnet-0ddddddddddddddd1", "cr-0ddddddddddddddd1"
VPC = "vpc-0ddddddddddddddd1"
GB200 = {
    "name": "p6e-gb200.36xlarge",
    "vcpus": 144,
    "memory_mib": 960 * 1024,
    "architecture": "arm64",
    "accelerator": {"name": "B200", "count": 4, "memory_mib": 185 * 1024},
    "network_cards": 17,
    "efa_interfaces": 16,
    "capacity_block": True,
    "on_demand": False,
    "zones": [DALLAS],
}


def world(**zone):
    region = {"name": "us-east-1", "zone_ids": ["use1-az1"]}
    region["local_zones"] = [{"name": DALLAS, "id": "use1-dfw2-az1", **zone}]
    subnets = [{"id": SUBNET, "zone": DALLAS, "cidr": "127.190.0.0/20"}]
    block = {"id": BLOCK, "kind": "capacity-block", "instance_type": GB200["name"], "zone": DALLAS}
    vpc = {"id": VPC, "cidr": "127.190.0.0/16", "subnets": subnets}
    return {"aws": {"regions": [region], "vpcs": [vpc], "reservations": [block], "instance_types": [GB200]}}


def test_a_gb200_block_comes_up_in_its_local_zone_and_leaves_nothing(start_sandbox):
    sandbox, train = start_sandbox(world(gp3=False)), Deployment()
    train.up(
        nodes=1, placement="cluster", reservation=BLOCK, resources={"gpu": "GB200:4"}, aws={"vpc_id": VPC}
    )
    (instance,), (address,) = sandbox.aws.instances(), sandbox.aws.addresses()
    assert (train.statuses, instance.public_ip) == (["idle"], address.public_ip)
    assert [(nic.card, nic.device, nic.type) for nic in instance.interfaces] == [
        (0, 0, "interface"),
        *((card, 0, "efa-only") for card in (1, 5, 9, 13)),
    ]
    train.destroy()
    assert sandbox.leftovers() == []


@pytest.mark.parametrize(
    "resources",
    [{}, {"gpu": "B200"}, {"gpu": "B200:4", "cpu": "arm"}, {"gpu": "nvidia-gb200"}, {"gpu": "GB200-192GB"}],
)
def test_a_gb200_block_is_taken_however_it_is_asked_for(start_sandbox, resources):
    start_sandbox(world())
    (offer,) = search(reservation=BLOCK, resources=resources).shortlist.offers
    assert (offer.machine.gpus.name, offer.machine.arch) == ("GB200", "arm")


def test_a_block_is_usable_although_the_cached_types_are_older(start_sandbox):
    start_sandbox(world())
    search()
    for path in Path(os.environ["PULUMI_FLEET_CACHE_DIR"]).iterdir():
        path.write_text(path.read_text().replace(GB200["name"], "p1.large"))
    assert search(reservation=BLOCK).shortlist.offers


def test_an_address_that_is_not_listed_yet_is_not_taken_for_gone(start_sandbox):
    sandbox, spec = start_sandbox(world()), spec_with(placement="cluster", aws={"vpc_id": VPC})
    driver = new_driver()
    (machine,) = driver.run(spec=spec, offer=driver.offer("p4d.24xlarge", zone=DALLAS))
    address = driver.cloud.assign_public_ip(machine, spec)
    sandbox.faults.add(effect="lag", action="DescribeAddresses", times=1)
    assert refusal(new_driver().cloud.remove, address).kind == "in-use"
    new_driver().cloud.remove(address)
    assert sandbox.aws.addresses() == []


def test_the_plan_fails_if_the_zones_border_group_cannot_be_read(start_sandbox):
    sandbox = start_sandbox(world())
    sandbox.faults.add(effect="deny", action="DescribeAvailabilityZones")
    fields = {"instance_types": ["p4d.24xlarge"], "aws": {"subnet_ids": [SUBNET]}, "preflight": "strict"}
    with pytest.raises(FleetError, match="DescribeAvailabilityZones"):
        Deployment().preview(nodes=1, placement="cluster", backends=["aws"], **fields)


def test_a_replay_launches_nothing_more_where_gp3_is_refused(start_sandbox):
    fields = world(gp3=False)
    fields["aws"]["switches"] = {"failed_launch_uses_token": True}
    sandbox, driver = start_sandbox(fields), new_driver()
    request = driver.request(spec=spec_with(aws={"vpc_id": VPC}), offer=driver.offer(zone=DALLAS))
    assert driver.cloud.launch(request)[0].id == driver.cloud.launch(request)[0].id
    assert [instance.disks[0].type for instance in sandbox.aws.instances()] == ["gp2"]


@pytest.mark.parametrize(
    ("fields", "prices"),
    [
        ({"aws": {"vpc_id": VPC}}, {"us-east-1a": 0.805}),
        ({"availability_zones": [DALLAS]}, {DALLAS: 1.00625}),
        ({"aws": {"subnet_ids": [SUBNET]}}, {"us-east-1a": 0.805, DALLAS: 1.00625}),
    ],
)
def test_a_local_zone_is_offered_only_if_named_and_at_its_own_price(start_sandbox, fields, prices):
    sandbox = start_sandbox(world())
    offers = search(instance_types=["g6.xlarge"], **fields).shortlist.offers
    assert [(offer.zone, offer.price) for offer in offers] == list(prices.items())
    assert not sent(sandbox, "DescribeAvailabilityZones")


def test_a_type_that_is_sold_only_in_blocks_has_no_open_offer(start_sandbox):
    start_sandbox(world())
    assert not search(availability_zones=[DALLAS], resources={"gpu": "GB200"}).shortlist.offers
    with pytest.raises(FleetError, match=r"For p6e-gb200\.36xlarge, name a `reservation`"):
        search(resources={"gpu": "GB200"}).require_offers()


def test_a_cluster_that_the_first_release_put_in_a_local_zone_grows_there(start_sandbox):
    sandbox, train = start_sandbox(world()), Deployment()
    fields = small("aws") | {"placement": "cluster", "updates": "extended", "aws": {"vpc_id": VPC}}
    train.up(**fields, availability_zones=[DALLAS])
    record = json.loads(train.outputs["record"])
    del record["wish"]["spec"]["availability_zones"]
    train.outputs["record"] = json.dumps(record)
    assert train.up(**fields | {"nodes": 2}) == "update"
    assert [instance.zone for instance in sandbox.aws.instances()] == [DALLAS, DALLAS]


@pytest.mark.parametrize("resources", [{"cpu": "x86"}, {"cpu": {"arch": "x86"}, "gpu": "nvidia-gb200"}])
def test_an_x86_that_the_user_wrote_does_not_give_way_to_a_gb200_block(start_sandbox, resources):
    start_sandbox(world())
    fields = {"nodes": 1, "reservation": BLOCK, "aws": {"vpc_id": VPC}}
    assert Deployment().preview(**fields, resources={"cpu": "8.."}) == "create"
    with pytest.raises(FleetError, match=r"asks for x86, but p6e-gb200\.36xlarge is arm"):
        Deployment().preview(**fields, resources=resources)
