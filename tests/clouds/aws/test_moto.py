"""The plain path against an EC2 that we did not write."""

import boto3
import pytest
from moto.core.responses import ActionResult
from moto.ec2.responses import EC2Response
from moto.server import ThreadedMotoServer

from fleet_provider.model.identity import Progress
from tests.clouds.aws.conftest import new_driver
from tests.support.cloud_driver import OTHER, OWNERSHIP, refusal, spec_with
from tests.support.volumes import DATA, VolumeDriver


@pytest.fixture
def ec2(monkeypatch, tmp_path):
    # moto has no placement groups, and `holdings` must not pass over a list that fails.
    empty = ActionResult({"PlacementGroups": []})
    monkeypatch.setattr(EC2Response, "describe_placement_groups", lambda _: empty, raising=False)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("PULUMI_FLEET_CACHE_DIR", str(tmp_path))
    yield boto3.session.Session().client("ec2", "us-east-1")
    server.stop()


def test_a_fleet_is_launched_found_and_removed(ec2):
    linux = [{"Name": "architecture", "Values": ["x86_64"]}, {"Name": "name", "Values": ["al2023-ami-2*"]}]
    image = ec2.describe_images(Filters=linux)["Images"][0]["ImageId"]
    driver, spec = new_driver(), spec_with(ports=[8888], aws={"image": image})

    machines = driver.run((0, 1, 5), spec=spec)
    assert [(machine.num, machine.ownership, machine.zone) for machine in machines] == [
        (num, OWNERSHIP, "us-east-1a") for num in (0, 1, 5)
    ]
    assert all(machine.public_ip and machine.private_ip for machine in machines)
    assert refusal(driver.open, spec, OTHER).kind == "conflict"

    (anchor,) = driver.open(spec_with(ports=[9999]))
    (group,) = ec2.describe_security_groups(GroupIds=[anchor.id])["SecurityGroups"]
    assert {rule.get("FromPort") for rule in group["IpPermissions"]} == {None, 22, 9999}
    done = Progress(finished=True, beat=1, applied="0" * 16)
    driver.cloud.write_progress(anchor, done)
    assert [found.progress for found in driver.held().anchors] == [done]

    driver.destroy()
    assert not driver.held(None)
    assert [group["GroupName"] for group in ec2.describe_security_groups()["SecurityGroups"]] == ["default"]
    launches = ec2.describe_instances()["Reservations"]
    assert [i["State"]["Name"] for launch in launches for i in launch["Instances"]] == ["terminated"] * 3


def test_a_volume_is_made_attached_grown_and_removed(ec2):
    image = ec2.describe_images(Filters=[{"Name": "name", "Values": ["al2023-ami-2*x86_64"]}])["Images"][0]
    volumes = VolumeDriver(new_driver())
    (machine,) = volumes.fleet.run(spec=spec_with(aws={"image": image["ImageId"]}))
    assert volumes.api.check(volumes.request()) == ()
    disk = volumes.make(tags={"team": "vision"})
    assert (disk.ownership, disk.is_blank, disk.tags) == (DATA, True, {"team": "vision"})
    assert volumes.api.list_ours([disk.region], None) == (disk,)

    volumes.attach(disk, machine)
    volumes.api.mark_formatted(disk)
    volumes.api.modify(disk, 30, None, None)
    assert refusal(volumes.api.delete, disk).kind == "in-use"
    detached = volumes.detach(disk, machine)
    assert (detached.size_gb, detached.is_blank) == (30, False)
    assert volumes.snapshot(disk) == volumes.snapshot(disk)
    volumes.delete(disk)
