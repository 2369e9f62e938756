import socket

import pytest

from tests.sandbox.aws.client import PRIVATE_SUBNET, SSH, in_market, nics, place, refused


def answers(cloud, address):
    try:
        with socket.create_connection((address, cloud.sandbox.guests.port), timeout=10) as connection:
            return connection.recv(4) == b"SSH-"
    except ConnectionError:
        return False


def booted(cloud):
    [instance] = cloud.aws.instances()
    instance.guest.wait_until_booted()
    return instance


def test_an_instance_holds_its_groups_until_it_has_been_seen_shutting_down(start):
    cloud = start(pending_polls=2, shutdown_polls=3)
    group = cloud.security_group()
    cloud.placement_group()
    instance = cloud.launch_one(SecurityGroupIds=[group], **place(GroupName="ours"))
    assert [cloud.state(instance) for _ in range(3)] == ["pending", "pending", "running"]
    cloud.ec2.terminate_instances(InstanceIds=[instance])
    with refused("DependencyViolation"):
        cloud.ec2.delete_security_group(GroupId=group)
    with refused("InvalidPlacementGroup.InUse"):
        cloud.ec2.delete_placement_group(GroupName="ours")
    assert len(cloud.aws.leftovers()) == 3
    assert [cloud.state(instance) for _ in range(4)] == ["shutting-down"] * 3 + ["terminated"]
    cloud.ec2.delete_security_group(GroupId=group)
    cloud.ec2.delete_placement_group(GroupName="ours")
    assert cloud.aws.leftovers() == []


def test_an_instance_that_nobody_reads_moves_on(start):
    cloud = start(pending_polls=100, settle_seconds=0)
    assert cloud.state(cloud.launch_one()) == "running"


def test_one_bad_id_terminates_nothing(cloud):
    instance = cloud.launch_one()
    with refused("InvalidInstanceID.NotFound"):
        cloud.ec2.terminate_instances(InstanceIds=[instance, "i-00000000"])
    assert cloud.state(instance) == "running"


def test_a_protected_instance_spares_its_zone(cloud):
    ids = [cloud.launch_one(**place(AvailabilityZone=f"us-east-1{zone}")) for zone in "aab"]
    cloud.aws.control("protect-instance", {"id": ids[0]})
    with refused("OperationNotPermitted", ids[0]):
        cloud.ec2.terminate_instances(InstanceIds=ids)
    assert [instance.id for instance in cloud.aws.instances()] == ids[:2]


@pytest.mark.parametrize(("behaviour", "state"), [("stop", "stopped"), ("terminate", "terminated")])
def test_poweroff_follows_the_shutdown_behaviour(cloud, behaviour, state):
    cloud.launch(InstanceInitiatedShutdownBehavior=behaviour)
    booted(cloud).guest.power_off()
    [instance] = cloud.describe()
    assert (instance["State"]["Name"], instance["StateReason"]["Code"]) == (
        state,
        "Client.InstanceInitiatedShutdown",
    )


def test_a_restart_changes_the_public_address_and_needs_capacity(cloud):
    [before] = cloud.launch()
    ids = [before["InstanceId"]]
    cloud.aws.control("stop-instance", {"id": ids[0]})
    cloud.aws.control("set-capacity", {"zone": "us-east-1a", "instance_type": "p5.48xlarge", "count": 0})
    with refused("InsufficientInstanceCapacity"):
        cloud.ec2.start_instances(InstanceIds=ids)
    cloud.aws.set_capacity("us-east-1a", "p5.48xlarge", 1)
    cloud.ec2.start_instances(InstanceIds=ids)
    cloud.ec2.reboot_instances(InstanceIds=ids)
    assert booted(cloud).public_ip not in (None, before["PublicIpAddress"])


def test_a_spot_instance_cannot_stop_but_can_be_lost(cloud):
    instance = cloud.launch_one(**in_market("spot"))
    with refused("UnsupportedOperation"):
        cloud.ec2.stop_instances(InstanceIds=[instance])
    cloud.aws.control("terminate-instance", {"id": instance})
    assert cloud.describe()[0]["StateReason"]["Code"] == "Server.SpotInstanceTermination"


def test_the_console_shows_the_host_key_after_a_while(start):
    cloud = start(console_polls=1)
    instance = cloud.launch_one()
    [key] = booted(cloud).guest.host_keys
    assert "Output" not in cloud.ec2.get_console_output(InstanceId=instance, Latest=True)
    assert key in cloud.ec2.get_console_output(InstanceId=instance, Latest=True)["Output"]


def test_ssh_answers_only_while_a_group_admits_it(cloud):
    group = cloud.security_group()
    instance = cloud.launch_one()
    address = booted(cloud).public_ip
    cloud.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=SSH)
    assert not answers(cloud, address)
    cloud.ec2.modify_instance_attribute(InstanceId=instance, Groups=[group])
    assert answers(cloud, address)
    cloud.ec2.revoke_security_group_ingress(GroupId=group, IpPermissions=SSH)
    assert not answers(cloud, address)


@pytest.mark.parametrize(("subnet", "reachable"), [({}, True), ({"SubnetId": PRIVATE_SUBNET}, False)])
def test_an_elastic_address_reaches_a_node_only_in_a_public_subnet(cloud, subnet, reachable):
    group = cloud.security_group(VpcId="vpc-0aaaaaaaaaaaaaaa1")
    cloud.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=SSH)
    instance = cloud.launch_one(**nics((0, 0, "efa"), (1, 1, "efa-only"), Groups=[group], **subnet))
    address = cloud.ec2.allocate_address(Domain="vpc")
    allocation = {"AllocationId": address["AllocationId"]}
    with refused("InvalidInstanceID", "multiple interfaces"):
        cloud.ec2.associate_address(InstanceId=instance, **allocation)
    cloud.ec2.associate_address(NetworkInterfaceId=booted(cloud).interfaces[0].id, **allocation)
    assert cloud.describe()[0]["PublicIpAddress"] == address["PublicIp"]
    assert answers(cloud, address["PublicIp"]) == reachable
    with refused("InvalidIPAddress.InUse"):
        cloud.ec2.release_address(**allocation)
    cloud.ec2.terminate_instances(InstanceIds=[instance])
    assert "AssociationId" not in cloud.ec2.describe_addresses()["Addresses"][0]
    cloud.ec2.release_address(**allocation)
    assert cloud.aws.addresses() == []


def test_a_pending_instance_takes_no_address(start):
    cloud = start(pending_polls=1)
    request = {"InstanceId": cloud.launch_one(), "AllocationId": cloud.ec2.allocate_address()["AllocationId"]}
    with refused("IncorrectInstanceState"):
        cloud.ec2.associate_address(**request)
    cloud.describe()
    cloud.ec2.disassociate_address(AssociationId=cloud.ec2.associate_address(**request)["AssociationId"])
    assert cloud.aws.addresses()[0].instance is None


def test_the_sixth_address_is_over_the_quota(cloud):
    quota = cloud.service("service-quotas").get_service_quota(ServiceCode="ec2", QuotaCode="L-0263D0A3")
    [attribute] = cloud.ec2.describe_account_attributes(AttributeNames=["vpc-max-elastic-ips"])[
        "AccountAttributes"
    ]
    assert quota["Quota"]["Value"] == int(attribute["AttributeValues"][0]["AttributeValue"]) == 5
    for _ in range(5):
        cloud.ec2.allocate_address()
    with refused("AddressLimitExceeded"):
        cloud.ec2.allocate_address()


def test_groups_refuse_duplicates_and_deletion_while_referred_to(cloud):
    first, second = cloud.security_group("first"), cloud.security_group("second")
    rule = {
        "GroupId": second,
        "IpPermissions": [{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": first}]}],
    }
    cloud.ec2.authorize_security_group_egress(**rule)
    [egress] = cloud.ec2.describe_security_groups(GroupIds=[second])["SecurityGroups"][0][
        "IpPermissionsEgress"
    ]
    assert (egress["IpRanges"], egress["UserIdGroupPairs"][0]["GroupId"]) == (
        [{"CidrIp": "0.0.0.0/0"}],
        first,
    )
    with refused("InvalidPermission.Duplicate"):
        cloud.ec2.authorize_security_group_egress(**rule)
    with refused("InvalidGroup.Duplicate"):
        cloud.security_group("first")
    with refused("DependencyViolation"):
        cloud.ec2.delete_security_group(GroupId=first)
    with refused("InvalidPlacementGroup.Duplicate"):
        cloud.placement_group("reserved-group")
    with refused("InvalidPlacementGroup.InUse"):
        cloud.ec2.delete_placement_group(GroupName="reserved-group")


def test_the_first_instance_fixes_a_placement_groups_zone(start):
    cloud = start(switches={"emptied_group_keeps_zone": False})
    cloud.placement_group()
    first = cloud.launch_one(**place(GroupName="ours", AvailabilityZone="us-east-1a"))
    elsewhere = place(GroupName="ours", AvailabilityZone="us-east-1b")
    with refused("InvalidParameterValue", "another Availability Zone"):
        cloud.launch(**elsewhere)
    cloud.ec2.terminate_instances(InstanceIds=[first])
    assert cloud.launch(**elsewhere)[0]["Placement"]["GroupName"] == "ours"
