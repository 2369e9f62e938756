import pytest

from tests.sandbox.aws.client import place, refused

ZONE = "us-east-1a"


def make(cloud, **request):
    return cloud.ec2.create_volume(**{"AvailabilityZone": ZONE, "Size": 10, "VolumeType": "gp3", **request})[
        "VolumeId"
    ]


def read(cloud, volume):
    return cloud.ec2.describe_volumes(VolumeIds=[volume])["Volumes"][0]


@pytest.fixture
def cloud(start):
    small = {"name": "m9.large", "vcpus": 2, "memory_mib": 1024, "ebs_attachments": 3}
    return start(volume_polls=0, instance_types=[small])


@pytest.fixture
def instance(cloud):
    return cloud.launch_one(InstanceType="m9.large", **place(AvailabilityZone=ZONE))


def test_a_create_is_checked_and_its_token_makes_one(cloud):
    for request, code in (
        ({"AvailabilityZone": "us-west-2a"}, "InvalidZone.NotFound"),
        ({"Size": 0}, "InvalidParameterValue"),
        ({"Iops": 5001}, "InvalidParameterValue"),
        ({"Throughput": 751}, "InvalidParameterValue"),
        ({"VolumeType": "io2"}, "InvalidParameterCombination"),
        ({"VolumeType": "gp2", "Iops": 3000}, "InvalidParameterCombination"),
        ({"KmsKeyId": "alias/fleet"}, "InvalidParameterDependency"),
        ({"SnapshotId": "snap-0123abcd"}, "InvalidSnapshot.NotFound"),
        ({"MultiAttachEnabled": True}, "UnknownParameter"),
    ):
        with refused(code):
            make(cloud, **request)
    volume = make(cloud, ClientToken="one")
    assert make(cloud, ClientToken="one") == volume
    with refused("IdempotentParameterMismatch"):
        make(cloud, ClientToken="one", Size=11)
    assert cloud.aws.leftovers() == [f"volume {volume}"]


def test_each_step_takes_a_read(start):
    cloud = start()
    volume = make(cloud)
    with refused("IncorrectState"):
        cloud.ec2.delete_volume(VolumeId=volume)
    assert [read(cloud, volume)["State"] for _ in range(2)] == ["creating", "available"]
    cloud.ec2.modify_volume(VolumeId=volume, Size=20)
    with refused("IncorrectModificationState"):
        cloud.ec2.modify_volume(VolumeId=volume, Size=30)
    assert [read(cloud, volume)["Size"] for _ in range(2)] == [10, 20]
    snapshot = cloud.ec2.create_snapshot(VolumeId=volume)["SnapshotId"]
    with refused("IncorrectState"):
        make(cloud, SnapshotId=snapshot, Size=20)
    cloud.ec2.delete_volume(VolumeId=volume)
    assert read(cloud, volume)["State"] == "deleting"
    with refused("InvalidVolume.NotFound"):
        read(cloud, volume)
    cloud.ec2.delete_snapshot(SnapshotId=snapshot)
    assert cloud.aws.leftovers() == []


def test_a_volume_changes_four_times_a_day(cloud):
    volume = make(cloud)
    for size in range(11, 15):
        cloud.ec2.modify_volume(VolumeId=volume, Size=size)
        assert read(cloud, volume)["Size"] == size
    with refused("VolumeModificationRateExceeded"):
        cloud.ec2.modify_volume(VolumeId=volume, Size=15)


def test_an_attach_is_checked(cloud, instance):
    first, second, third = (make(cloud) for _ in range(3))

    def attach(volume, device):
        cloud.ec2.attach_volume(VolumeId=volume, InstanceId=instance, Device=device)

    attach(first, "/dev/sdf")
    for volume, device, code in (
        (first, "/dev/sdg", "VolumeInUse"),
        (second, "/dev/sdf", "InvalidParameterValue"),
        (second, "/dev/nvme1n1", "InvalidParameterValue"),
        (make(cloud, AvailabilityZone="us-east-1b"), "/dev/sdg", "InvalidVolume.ZoneMismatch"),
    ):
        with refused(code):
            attach(volume, device)
    attach(second, "/dev/sdg")
    with refused("AttachmentLimitExceeded"):
        attach(third, "/dev/sdh")
    with refused("VolumeInUse"):
        cloud.ec2.delete_volume(VolumeId=first)
    with refused("InvalidAttachment.NotFound"):
        cloud.ec2.detach_volume(VolumeId=first, InstanceId="i-0123abcd")


def test_an_instance_frees_its_volumes_once_it_has_ended_and_deletes_those_so_marked(start):
    cloud = start(volume_polls=0, shutdown_polls=1)
    instance = cloud.launch_one(**place(AvailabilityZone=ZONE))
    kept, doomed = cloud.aws.add_volume(ZONE), make(cloud)
    cloud.ec2.attach_volume(VolumeId=kept, InstanceId=instance, Device="/dev/sdf")
    cloud.ec2.attach_volume(VolumeId=doomed, InstanceId=instance, Device="/dev/sdg")
    mapping = {"DeviceName": "/dev/sdg", "Ebs": {"DeleteOnTermination": True}}
    cloud.ec2.modify_instance_attribute(InstanceId=instance, BlockDeviceMappings=[mapping])
    cloud.ec2.terminate_instances(InstanceIds=[instance])
    assert read(cloud, kept)["State"] == "in-use"
    assert cloud.state(instance) == "shutting-down"
    assert read(cloud, kept)["State"] == "available"
    assert ([volume.id for volume in cloud.aws.deleted_volumes()], cloud.aws.leftovers()) == ([doomed], [])
