import pytest

from tests.sandbox.aws.client import PUBLIC_SUBNET, in_market, nics, place, refused, tagged

VALUE, COMBINATION = "InvalidParameterValue", "InvalidParameterCombination"
LAYOUT_A = [(0, 0, "efa"), *((card, 1, "efa-only") for card in range(1, 32))]
LAYOUT_B = [(0, 0, "interface"), (0, 1, "efa-only"), *((card, 0, "efa-only") for card in range(1, 32))]
B300 = [(0, 0, "interface"), *((card, 0, "efa-only") for card in range(1, 17))]


def disk(device="/dev/sda1", **ebs):
    return {"BlockDeviceMappings": [{"DeviceName": device, "Ebs": ebs}]}


BAD_LAUNCHES = [
    ({"MinCount": 2}, VALUE, "MinCount"),
    ({"InstanceType": "p9.huge"}, VALUE, "p9.huge"),
    ({"InstanceType": "c7g.xlarge"}, VALUE, "architecture"),
    ({"ImageId": "ami-00000000"}, "InvalidAMIID.NotFound", ""),
    ({"ClientToken": "x" * 65}, VALUE, "token"),
    ({"UserData": "x" * 16385}, VALUE, "16384"),
    ({"MetadataOptions": {"HttpPutResponseHopLimit": 65}}, VALUE, "HopLimit"),
    ({"MetadataOptions": {"HttpTokens": "always"}}, VALUE, "always"),
    ({"IamInstanceProfile": {"Name": "nobody"}}, VALUE, "nobody"),
    ({"DryRun": True}, "DryRunOperation", ""),
    (disk(VolumeSize=20), "InvalidBlockDeviceMapping", "75GB"),
    (disk(VolumeType="gp2", Throughput=200), COMBINATION, "gp2"),
    (tagged({str(n): "" for n in range(51)}), "TagLimitExceeded", ""),
    (tagged({"aws:mine": ""}), VALUE, "reserved"),
    (tagged({"long": "x" * 257}), VALUE, "256"),
    (tagged({"a": "b"}, "spot-instances-request"), VALUE, "taggable"),
    (place(GroupName="absent"), "InvalidPlacementGroup.Unknown", ""),
    (place(GroupName="reserved-group") | {"InstanceType": "t3.large"}, COMBINATION, "t3.large"),
    (place(GroupName="reserved-group", AvailabilityZone="us-east-1a"), VALUE, "another Availability Zone"),
    (place(AvailabilityZone="us-east-1a", AvailabilityZoneId="use1-az1"), COMBINATION, "not both"),
    (
        place(AvailabilityZone="us-east-1b") | {"SubnetId": PUBLIC_SUBNET},
        VALUE,
        "not in the availability zone",
    ),
    ({"SecurityGroupIds": ["sg-0aaaaaaaaaaaaaaa1"]}, "InvalidParameter", "different networks"),
    (in_market("capacity-block"), VALUE, "target"),
    (
        {"InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": {"MaxPrice": "1"}}},
        "SpotMaxPriceTooLow",
        "",
    ),
    (nics((0, 0, "efa")) | {"SubnetId": PUBLIC_SUBNET}, COMBINATION, "instance-level"),
    (nics(*LAYOUT_A, AssociatePublicIpAddress=True), COMBINATION, "multiple network interfaces"),
    (nics((0, 0, "efa-only")), VALUE, "primary"),
    (nics((1, 0, "efa")), VALUE, "primary"),
    (nics((0, 0, "efa"), (0, 0, "interface")), VALUE, "unique"),
    (nics((0, 0, "efa"), (0, 1, "efa-only")), "AttachmentLimitExceeded", "one EFA"),
    (nics(*((0, n, "interface") for n in range(3))), "AttachmentLimitExceeded", "2 interfaces"),
    (nics((0, 0, "efa"), (32, 1, "efa-only")), VALUE, "card 32"),
    (nics((0, 0, "efa")) | {"InstanceType": "t3.large"}, "UnsupportedOperation", "EFA"),
    (nics((0, 0, "efa")) | {"InstanceType": "p6-b300.48xlarge"}, VALUE, "card 0"),
]


@pytest.mark.parametrize(("request_", "code", "words"), BAD_LAUNCHES)
def test_a_bad_launch_is_refused_and_starts_nothing(cloud, request_, code, words):
    with refused(code, words):
        cloud.launch(**request_)
    assert cloud.aws.leftovers() == []


@pytest.mark.parametrize(
    ("kind", "layout"), [("p5.48xlarge", LAYOUT_A), ("p5.48xlarge", LAYOUT_B), ("p6-b300.48xlarge", B300)]
)
def test_efa_layouts_launch_with_one_private_address_and_no_public_one(cloud, kind, layout):
    [instance] = cloud.launch(InstanceType=kind, **nics(*layout))
    interfaces = instance["NetworkInterfaces"]
    slots = [
        (n["Attachment"]["NetworkCardIndex"], n["Attachment"]["DeviceIndex"], n["InterfaceType"])
        for n in interfaces
    ]
    assert sorted(slots) == layout
    assert sum("PrivateIpAddress" in interface for interface in interfaces) == 1
    assert "PublicIpAddress" not in instance


def test_a_launch_keeps_what_it_was_given(cloud):
    launched = cloud.launch(
        2,
        UserData="#cloud-config\n",
        MetadataOptions={"HttpTokens": "required"},
        IamInstanceProfile={"Name": "fleet-node"},
        **disk(VolumeSize=200, Encrypted=True) | tagged({"note": "<a & 'b'>"}) | in_market("spot"),
    )
    assert [each["AmiLaunchIndex"] for each in launched] == [0, 1]
    assert launched[0]["Tags"] == [{"Key": "note", "Value": "<a & 'b'>"}]
    first, second = cloud.aws.instances()
    assert (first.user_data, first.lifecycle) == ("#cloud-config\n", "spot")
    assert [(each.size_gb, each.encrypted) for each in first.disks] == [(200, True)]
    assert first.metadata_options["HttpTokens"] == "required"
    assert first.private_ip != second.private_ip
    assert first.guest.hardware.gpu_count == 8


def test_a_mapping_under_another_name_leaves_the_root_disk_small(cloud):
    cloud.launch(**disk("/dev/xvda", VolumeSize=200))
    assert [each.size_gb for each in cloud.aws.instances()[0].disks] == [75, 200]


def test_a_token_launches_once_in_each_zone(cloud):
    in_a = {"ClientToken": "t", **place(AvailabilityZone="us-east-1a")}
    first = cloud.launch_one(**in_a)
    assert cloud.launch_one(**in_a) == first
    with refused("IdempotentParameterMismatch"):
        cloud.launch(2, **in_a)
    assert cloud.launch_one(**in_a | place(AvailabilityZone="us-east-1b")) != first
    cloud.ec2.terminate_instances(InstanceIds=[first])
    with refused("IdempotentInstanceTerminated"):
        cloud.launch(**in_a)


def test_a_switch_makes_a_replay_return_terminated_instances(start):
    cloud = start(switches={"terminated_replay": "instances"})
    cloud.ec2.terminate_instances(InstanceIds=[cloud.launch_one(ClientToken="t")])
    assert cloud.launch(ClientToken="t")[0]["State"]["Name"] == "terminated"


def test_a_switch_makes_a_failed_launch_use_up_its_token(start):
    cloud = start(switches={"failed_launch_uses_token": True})
    with refused(VALUE):
        cloud.launch(ClientToken="t", InstanceType="p9.huge")
    with refused("IdempotentParameterMismatch"):
        cloud.launch(ClientToken="t")


TINY_VPC = {
    "id": "vpc-00000001",
    "cidr": "127.190.0.0/24",
    "subnets": [{"id": PUBLIC_SUBNET, "zone": "us-east-1a", "cidr": "127.190.0.0/29"}],
}


@pytest.mark.parametrize(
    ("world", "code"),
    [
        (
            {"capacity": [{"zone": "us-east-1a", "instance_type": "p5.48xlarge", "count": 3}]},
            "InsufficientInstanceCapacity",
        ),
        # The two ordinary reservations count as eight instances, though unused.
        ({"quotas": [{"code": "L-417A185B", "value": 192 * 11}]}, "VcpuLimitExceeded"),
        ({"vpcs": [TINY_VPC]}, "InsufficientFreeAddressesInSubnet"),
    ],
)
def test_with_room_for_three_a_launch_gets_its_minimum_or_nothing(start, world, code):
    cloud = start(**world)
    with refused(code):
        cloud.launch(4, SubnetId=PUBLIC_SUBNET)
    assert cloud.aws.instances() == []
    assert len(cloud.launch(2, MaxCount=5, SubnetId=PUBLIC_SUBNET)) == 3
    with refused(code):
        cloud.launch(SubnetId=PUBLIC_SUBNET)


def test_a_worlds_own_type_launches_only_where_it_is_offered(start):
    cloud = start(
        instance_types=[{"name": "z9.large", "vcpus": 2, "memory_mib": 4096, "zones": ["us-east-1b"]}]
    )
    with refused("Unsupported"):
        cloud.launch(InstanceType="z9.large", **place(AvailabilityZone="us-east-1a"))
    assert cloud.launch(InstanceType="z9.large")[0]["Placement"]["AvailabilityZone"] == "us-east-1b"


def test_one_request_launches_64_nodes_with_all_their_cards(cloud):
    cloud.placement_group()
    cloud.launch(64, **nics(*LAYOUT_A), **place(GroupName="ours"))
    instances = cloud.describe()
    assert sorted(instance["AmiLaunchIndex"] for instance in instances) == list(range(64))
    assert len({instance["PrivateIpAddress"] for instance in instances}) == 64
