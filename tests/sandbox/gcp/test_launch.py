import re
import uuid

import pytest

from tests.sandbox.gcp.client import (
    PUBLIC,
    REGION,
    SPOT,
    TERMINATE,
    UBUNTU,
    ZONE,
    boot_disk,
    machine,
    metadata,
    outcome,
)

T4 = [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]
SCRATCH = {"type": "SCRATCH", "autoDelete": True, "initializeParams": {"diskType": "local-ssd"}}


def nic(subnet, nic_type="GVNIC", region=REGION):
    return {"subnetwork": f"regions/{region}/subnetworks/{subnet}", "nicType": nic_type}


def nics(machine_type, *interfaces):
    return machine(machine_type, networkInterfaces=[nic("default"), *interfaces], scheduling=SPOT)


DATA = [nic(f"data-{n}-{REGION}") for n in range(1, 5)]
RDMA = [nic(f"rdma-{n}", "MRDMA") for n in range(8)]

ACCEPTED = {
    "tcpx": nics("a3-highgpu-8g", *DATA),
    "roce": nics("a3-ultragpu-8g", DATA[0], *RDMA),
    "one gvnic on a4": nics("a4-highgpu-8g"),
    "attached t4": machine("n1-standard-4", guestAccelerators=T4),
    "spot": machine("g2-standard-4", scheduling=SPOT),
    "arm": {"machineType": "c4a-standard-4", "disks": boot_disk(sourceImage=UBUNTU.replace("amd", "arm"))},
    "bundled ssds spelt out": machine("a3-highgpu-8g", disks=boot_disk() + [SCRATCH] * 16),
}

REFUSED = [
    ({"machineType": "n9-huge"}, "400 invalid.*does not exist in zone"),
    ({"machineType": f"zones/{ZONE}/machineTypes/n2-standard-2"}, "503 backendError"),
    ({"disks": boot_disk(diskType=f"zones/{ZONE}/diskTypes/pd-ssd")}, "503 backendError"),
    ({"machineType": "g2-standard-4"}, "400.*live migration"),
    (machine("e2-standard-2"), "400.*unless they are preemptible"),
    ({"scheduling": {**SPOT, "automaticRestart": True}}, "400.*no automatic restart"),
    ({"scheduling": {**TERMINATE, "instanceTerminationAction": "DELETE"}}, "400.*instanceTerminationAction"),
    (machine("n2-standard-2", guestAccelerators=T4), "400.*not compatible"),
    (machine("n1-standard-4", guestAccelerators=[{**T4[0], "acceleratorCount": 3}]), "400.*number of"),
    (machine("g2-standard-4", disks=boot_disk(diskType="pd-standard")), "400.*pd-standard disk type"),
    (machine("a4-highgpu-8g", disks=boot_disk(diskType="pd-balanced")), "400.*pd-balanced disk type"),
    (machine("a3-highgpu-8g", disks=[*boot_disk(), SCRATCH]), "400.*must be 16"),
    ({"machineType": "c4a-standard-4"}, "400.*architecture"),
    ({"disks": boot_disk(diskSizeGb=5)}, "400.*smaller than the image"),
    ({"disks": boot_disk(sourceImage=f"{UBUNTU}-x")}, "404 notFound"),
    ({"disks": boot_disk(diskName="fixed")}, "400.*Disk names"),
    ({"disks": []}, "400.*boot disk"),
    ({"labels": {"owner": "urn:pulumi"}}, "400.*Label value"),
    ({"labels": {"Owner": "x"}}, "400.*Label key"),
    ({"labels": {f"k{n}": "" for n in range(65)}}, "400.*At most 64"),
    ({"tags": {"items": ["under_score"]}}, "400.*regex"),
    ({"metadata": metadata({"a": "x" * (256 * 1024 + 1)})}, "400 fieldSizeTooLarge"),
    ({"metadata": metadata(dict.fromkeys("abc", "x" * 200_000))}, "400.*total size"),
    ({"networkInterfaces": [{"network": "global/networks/none"}]}, "404 notFound"),
    ({"networkInterfaces": [{"network": "global/networks/private"}]}, "400.*Subnetwork should be"),
    ({"networkInterfaces": [nic("default", region="us-east4")]}, "400.*scope of the instance"),
    (nics("n2-standard-2", *DATA), "400.*at most 2"),
    (nics("a3-highgpu-8g", DATA[0], DATA[0]), "400.*Networks must be distinct"),
    (nics("a3-ultragpu-8g", DATA[0], *RDMA[:4]), "400.*takes 8 MRDMA"),
    (nics("a3-ultragpu-8g", *RDMA), "400.*follow two GVNIC"),
    (nics("a3-ultragpu-8g", nic("rdma-0")), "400.*RoCE network"),
    (machine("a3-highgpu-8g", networkInterfaces=[nic("default", "VIRTIO_NET")]), "400.*requires GVNIC"),
    (machine("a3-ultragpu-8g"), "400.*provisioningModel.*not available"),
    (machine("a3-highgpu-1g"), "400.*not available for a3-highgpu-1g"),
    (machine("g4-standard-6"), "400.*needs a service account"),
    ({"minCpuPlatform": "Any CPU Platform"}, "400.*name of a CPU platform"),
    (nics("a3-ultragpu-8g", DATA[0], nic("default-subnet-1-rdma-metal", "MRDMA")), "400.*Bare metal"),
    ({"canIpForward": True}, "400 sandboxNotModelled.*instanceProperties.canIpForward"),
    ({"disks": boot_disk(provisionedIops=1)}, r"400 sandboxNotModelled.*disks\[0\].initializeParams.prov"),
    ({"scheduling": {"provisioningModel": "FLEX_START"}}, "400.*models only"),
]


@pytest.mark.parametrize("properties", ACCEPTED.values(), ids=ACCEPTED)
def test_a_valid_launch_runs(cloud, properties):
    assert outcome(lambda: cloud.launch(properties)) == "ok"
    assert cloud.vm().status == "RUNNING"
    assert len(cloud.vm().network_interfaces) == len(properties.get("networkInterfaces", [{}]))


@pytest.mark.parametrize(("properties", "expected"), REFUSED, ids=[expected for _, expected in REFUSED])
def test_a_bad_launch_is_refused_and_makes_nothing(cloud, properties, expected):
    assert re.match(expected, outcome(lambda: cloud.launch(properties)))
    assert cloud.gcp.leftovers() == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"prefix": "Upper"}, "400.*regex"),
        ({"prefix": "x" * 62}, "400.*regex"),
        ({"minCount": 2}, "400.*minCount"),
        ({"perInstanceProperties": {"a": {}, "b": {}}}, "400.*must equal count"),
        ({"request_id": "attempt-1"}, "400.*UUID"),
        ({"request_id": str(uuid.UUID(int=0))}, "400.*UUID"),
        ({"zone": "us-central1-z"}, "400.*Unknown zone"),
        ({"zone": "us-central1-b", "properties": ACCEPTED["roce"]}, "400.*us-central1-a-vpc-roce"),
    ],
)
def test_a_bad_request_is_refused(cloud, options, expected):
    assert re.match(expected, outcome(lambda: cloud.launch(**options)))


def test_a_request_id_is_replayed_and_a_name_is_not(cloud):
    token = str(uuid.uuid4())
    first, again = (cloud.launch(count=2, request_id=token) for _ in range(2))
    assert (again.name, again.client_operation_id) == (first.name, token)
    assert outcome(cloud.launch).startswith("409 alreadyExists")
    assert cloud.names() == ["vm-0", "vm-1"]


def test_repeating_a_name_pattern_makes_more_vms(cloud):
    for _ in range(2):
        cloud.launch(perInstanceProperties={}, namePattern="n-##")
    assert cloud.names() == ["n-01", "n-02"]


def test_a_missed_gang_shows_for_a_while_and_hides_its_cause(start_cloud):
    cloud = start_cloud(capacity={ZONE: 3})
    operation = cloud.submit(count=4)
    assert len(cloud.names()) == 3
    done = cloud.finish(operation)
    assert outcome(lambda: done).startswith("503 VM_MIN_COUNT_NOT_REACHED")
    assert [error.code for error in cloud.causes(done)] == ["ZONE_RESOURCE_POOL_EXHAUSTED"]
    assert (
        done.instances_bulk_insert_operation_metadata.per_location_status[f"zones/{ZONE}"].deleted_vm_count
        == 3
    )
    assert cloud.gcp.leftovers() == []


def test_min_count_accepts_what_fits(cloud):
    cloud.gcp.control("set-capacity", {"zone": ZONE, "machine_type": "n2-standard-2", "count": 3})
    assert outcome(lambda: cloud.launch(count=4, minCount=2)) == "ok"
    assert len(cloud.names()) == 3
    assert outcome(lambda: cloud.launch(prefix="more")).startswith("503 ZONE_RESOURCE_POOL_EXHAUSTED")


@pytest.mark.parametrize(
    ("quota", "place"),
    [
        ("CPUS", "in region us-central1"),
        ("us-central1/NVIDIA_H100_GPUS", "in region us-central1"),
        ("IN_USE_ADDRESSES", "in region us-central1"),
        ("GPUS_ALL_REGIONS", "globally"),
    ],
)
def test_a_launch_over_quota_names_the_quota(start_cloud, quota, place):
    cloud = start_cloud(quotas={quota: 1})
    (error,) = cloud.launch(machine("a3-highgpu-8g", networkInterfaces=PUBLIC), count=2).error.errors
    assert error.message == f"Quota '{quota.split('/')[-1]}' exceeded.  Limit: 1.0 {place}."
    assert (error.code, error.error_details[0].quota_info.limit) == ("QUOTA_EXCEEDED", 1)
    assert cloud.gcp.leftovers() == []


def test_min_count_accepts_what_the_quota_allows(start_cloud):
    cloud = start_cloud(quotas={"CPUS": 7})
    operation = cloud.launch(count=5, minCount=2)
    assert len(cloud.names()) == 3
    assert [error.code for error in cloud.causes(operation)] == ["QUOTA_EXCEEDED"] * 2


def test_a_full_subnet_stops_a_launch(start_cloud):
    subnet = {"name": "default", "region": REGION, "cidr": "127.192.0.0/29"}
    cloud = start_cloud(networks=[{"name": "default", "auto": True, "subnets": [subnet]}])
    assert outcome(lambda: cloud.launch(count=4)) == "ok"
    assert outcome(lambda: cloud.launch(prefix="more")).startswith("400 IP_SPACE_EXHAUSTED")


def test_64_vms_take_one_request_and_distinct_addresses(cloud):
    cloud.launch(machine("a3-highgpu-8g", networkInterfaces=PUBLIC), count=64)
    vms = cloud.gcp.instances()
    assert len({vm.nics[0].ip for vm in vms}) == len({vm.external_ip for vm in vms}) == 64
    usage = {quota.metric: quota.usage for quota in cloud.call("Regions.get", region=REGION).quotas}
    assert usage["IN_USE_ADDRESSES"] == 64
