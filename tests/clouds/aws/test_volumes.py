from dataclasses import replace

import pytest

from tests.clouds.aws.conftest import new_driver, sent
from tests.support.cloud_driver import OTHER, eventually, refusal
from tests.support.volumes import ATTEMPT, COPY, VolumeDriver


@pytest.fixture
def volumes(driver):
    return VolumeDriver(driver)


def test_a_volume_is_encrypted_and_fails_with_a_key_that_cannot_be_used(volumes, sandbox):
    volumes.make()
    volumes.make(COPY, kms_key="alias/fleet")
    assert [(v.encrypted, v.kms_key) for v in sandbox.aws.volumes()] == [(True, None), (True, "alias/fleet")]
    doomed = volumes.api.create(volumes.request(OTHER, kms_key="alias/typo"))
    volumes.delete(volumes.until(doomed, lambda disk: disk.state == "failed"))


def test_an_arn_names_its_region_and_a_barred_region_hides_only_its_own(volumes, sandbox):
    disk = volumes.make(zone="us-west-2a")
    arn, api = f"arn:aws:ec2:us-west-2:111111111111:volume/{disk.id}", new_driver().cloud.volumes
    assert api.find([arn, disk.id], ["us-east-1"]) == {arn: disk}
    sandbox.faults.add(effect="deny", region="us-east-1")
    assert api.find([disk.id], ["us-east-1", "us-west-2"]) == {disk.id: disk}
    assert refusal(api.find, [disk.id], ["us-east-1", "eu-west-1"]).kind == "permission"


def test_many_volumes_are_found_in_few_calls(volumes, sandbox):
    ids = [sandbox.aws.add_volume("us-east-1a") for _ in range(201)]
    assert list(volumes.api.find(ids, ["us-east-1", "us-west-2"])) == ids
    assert len(sent(sandbox, "DescribeVolumes")) == 2


def test_a_restored_backup_with_our_tags_is_neither_ours_nor_blank(volumes, ec2):
    disk = volumes.make()
    copied = ec2.describe_volumes(VolumeIds=[disk.id])["Volumes"][0]["Tags"]
    restored = ec2.create_volume(
        AvailabilityZone=disk.zone,
        SnapshotId=volumes.snapshot(disk).id,
        TagSpecifications=[{"ResourceType": "volume", "Tags": copied}],
    )
    found = volumes.read(restored["VolumeId"])
    assert (found.ownership, found.is_blank) == (None, False)
    assert volumes.api.list_ours([disk.region], "data") == (disk,)
    volumes.api.retag(found, COPY, {}, [])
    adopted = volumes.read(found.id)
    assert (adopted.ownership, adopted.is_blank) == (COPY, False)


def test_the_name_tag_is_the_users_until_it_is_dropped(volumes, sandbox):
    disk = volumes.make(tags={"Name": "Checkpoints"})
    volumes.api.retag(disk, disk.ownership, {"team": "vision"}, ["pulumi-fleet:volume-name"])
    assert volumes.read(disk.id) == replace(disk, tags={"Name": "Checkpoints", "team": "vision"})
    volumes.api.retag(disk, disk.ownership, {}, ["Name", "team"])
    assert (volumes.read(disk.id).tags, sandbox.aws.volumes()[0].tags["Name"]) == ({}, "data")


def test_another_change_waits_for_the_first_and_says_so(start_sandbox, monkeypatch):
    sandbox = start_sandbox({"aws": {"switches": {"endless_optimizing": True}}, "rack": {"hosts": []}})
    for name, value in sandbox.aws.environment(sandbox.urls["aws"]).items():
        monkeypatch.setenv(name, value)
    volumes = VolumeDriver(new_driver())
    disk = volumes.make()
    volumes.api.modify(disk, 30, None, None)
    volumes.until(disk, lambda found: found.size_gb == 30)
    assert "Try again later" in refusal(volumes.api.modify, disk, 40, None, None).message
    assert len(sent(sandbox, "ModifyVolume")) == 1


def test_a_lost_reply_and_a_lagging_list_make_one_snapshot(volumes, sandbox):
    disk = volumes.make()
    sandbox.faults.add(effect="lose-reply", action="CreateSnapshot", times=1)
    sandbox.faults.add(effect="lag", action="DescribeSnapshots", times=3)
    made = volumes.api.final_snapshot(disk, ATTEMPT)
    assert [snapshot.id for snapshot in sandbox.aws.snapshots()] == [made.id]


def test_an_attach_waits_for_a_new_volume_and_a_new_machine(volumes, driver, cloud):
    (machine,) = cloud.launch(driver.request())
    disk = volumes.api.create(volumes.request())
    assert (machine.state, disk.state) == ("pending", "creating")
    assert volumes.attach(disk, machine).serial == disk.id.replace("-", "")


def test_a_mounted_volume_stays_detaching_until_it_is_unmounted(volumes, driver, sandbox, monkeypatch):
    disk, (machine,) = volumes.make(), driver.run()
    volumes.attach(disk, machine)
    with monkeypatch.context() as guest:
        guest.setattr(sandbox.guests[machine.id], "is_disk_mounted", lambda serial: serial == disk.serial)
        volumes.api.detach(disk, machine)
        eventually(lambda: volumes.read(disk.id) and sandbox.aws.volumes()[0].attachment.state == "busy")
        volumes.api.detach(disk, machine)
        assert [found.state for found in volumes.read(disk.id).attachments] == ["detaching"]
        assert refusal(volumes.api.attach, disk, machine).kind == "in-use"
    volumes.until(disk, lambda found: not found.attachments)
    assert len(sent(sandbox, "DetachVolume")) == 1


def test_a_volume_that_was_set_to_end_with_its_machine_blocks_the_delete(
    volumes, driver, cloud, ec2, sandbox
):
    disk, (machine,) = volumes.make(), driver.run()
    volumes.attach(disk, machine)
    (before,) = sandbox.aws.volumes()
    mapping = {"DeviceName": before.attachment.device, "Ebs": {"DeleteOnTermination": True}}
    ec2.modify_instance_attribute(InstanceId=machine.id, BlockDeviceMappings=[mapping])

    cloud.set_ownership(driver.held(), OTHER)
    assert sandbox.aws.volumes()[0].tags == before.tags
    (blocker,) = cloud.delete_blockers(driver.held())
    assert (machine.may_delete_volume, driver.held().machines[0].may_delete_volume) == (False, True)
    assert f"{disk.id} would be deleted with {machine.id}" in blocker
    assert refusal(volumes.api.attach, disk, machine).kind == "conflict"
    volumes.detach(disk, machine)
    assert cloud.delete_blockers(driver.held()) == ()


@pytest.mark.parametrize(
    ("changes", "price"),
    [
        ({}, 8),
        ({"type": "gp2", "iops": 300}, 10),
        ({"type": "io2", "iops": 70_000}, 12.5 + 32_000 * 0.065 + 32_000 * 0.0455 + 6000 * 0.03185),
        ({"type": "standard"}, 5),
        ({"zone": "eu-west-1a"}, 8 * 1.12),
        ({"type": "gp3a"}, None),
    ],
)
def test_prices(volumes, changes, price):
    assert volumes.api.monthly_price(volumes.request(size_gb=100, **changes)) == pytest.approx(price)
