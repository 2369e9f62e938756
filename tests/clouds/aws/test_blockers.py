from dataclasses import replace

import pytest

from tests.clouds.aws.conftest import sent
from tests.support.cloud_driver import OTHER, refusal


@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_another_groups_rule_blocks_a_delete(driver, cloud, ec2, direction):
    (anchor,) = driver.open()
    other = ec2.create_security_group(GroupName="storage", Description="NFS")["GroupId"]
    rule = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": anchor.id}]}
    getattr(ec2, f"authorize_security_group_{direction}")(GroupId=other, IpPermissions=[rule])
    (blocker,) = cloud.delete_blockers(driver.held())
    assert f"storage ({other})" in blocker
    assert refusal(cloud.remove, anchor).kind == "in-use"


def test_an_interface_of_no_machine_blocks_a_delete_until_it_is_gone(driver, cloud, ec2, sandbox):
    (anchor,) = driver.open()
    subnet = ec2.describe_subnets(Filters=[{"Name": "vpc-id", "Values": [anchor.network]}])["Subnets"][0]
    made = ec2.create_network_interface(SubnetId=subnet["SubnetId"], Groups=[anchor.id])
    interface = made["NetworkInterface"]["NetworkInterfaceId"]
    (blocker,) = cloud.delete_blockers(driver.held())
    assert interface in blocker
    assert refusal(cloud.remove, anchor).kind == "in-use"

    ec2.delete_network_interface(NetworkInterfaceId=interface)
    assert cloud.delete_blockers(driver.held()) == ()
    cloud.remove(anchor)
    assert sandbox.leftovers() == []


def test_a_stranger_in_the_security_group_is_named_once_and_with_the_least_rights(
    driver, cloud, ec2, sandbox
):
    driver.run((0, 1, 2))
    (stranger,) = driver.run(ownership=replace(OTHER, fleet="other"))
    held = driver.held()
    ec2.modify_instance_attribute(InstanceId=stranger.id, Groups=[held.anchors[0].id])
    (blocker,) = cloud.delete_blockers(held)
    assert stranger.id in blocker

    for action in ("DescribeNetworkInterfaces", "DescribeInstanceAttribute"):
        sandbox.faults.add(effect="deny", action=action)
    assert cloud.delete_blockers(held) == (blocker,)
    assert len(sent(sandbox, "DescribeInstanceAttribute")) == 3 + 1


def test_no_right_to_terminate_blocks_a_delete(driver, cloud, sandbox):
    driver.run((0, 1))
    sandbox.faults.add(effect="deny", action="TerminateInstances")
    (blocker,) = cloud.delete_blockers(driver.held())
    assert "ec2:TerminateInstances" in blocker
    assert [call["DryRun"] for call in sent(sandbox, "TerminateInstances")] == [True]
