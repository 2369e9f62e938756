from tests.sandbox.gcp.client import ZONE, outcome

DISKS = f"projects/team-a/zones/{ZONE}/disks"


def make(cloud, name="data", kind="pd-balanced", zone=ZONE, **fields):
    disk = {"name": name, "type_": f"zones/{zone}/diskTypes/{kind}", "size_gb": 10, **fields}
    return outcome(lambda: cloud.change("Disks.insert", zone=zone, disk_resource=disk))


def attach(cloud, source, vm="vm-0", **fields):
    return outcome(lambda: cloud.vm("attach_disk", vm, attached_disk_resource={"source": source, **fields}))


def change(cloud, method, **request):
    return outcome(lambda: cloud.change(f"Disks.{method}", zone=ZONE, disk="data", **request))


def test_an_insert_is_checked(cloud):
    assert make(cloud, "Data").startswith("400 invalid")
    assert make(cloud, size_gb=9).startswith("400 invalid")
    assert make(cloud, provisioned_iops=3000).startswith("400 invalid")
    assert make(cloud, kind="hyperdisk-balanced", provisioned_iops=5001).startswith("400 invalid")
    assert make(cloud, source_snapshot="global/snapshots/none").startswith("404 notFound")
    assert make(cloud) == "ok"
    assert make(cloud).startswith("409 alreadyExists")
    assert cloud.gcp.leftovers() == [f"{DISKS}/data"]


def test_a_hyperdisk_only_grows_and_only_twice_in_a_row(cloud):
    make(cloud, kind="hyperdisk-balanced")
    results = [
        change(cloud, "resize", disks_resize_request_resource={"size_gb": n}) for n in (10, 11, 12, 13)
    ]
    assert [result[:7] for result in results] == ["400 inv", "ok", "ok", "400 bad"]
    assert cloud.gcp.volumes()[0].data.size_gb == 12


def test_an_attach_is_checked(cloud):
    cloud.launch(count=2)
    make(cloud)
    make(cloud, "fast", "hyperdisk-balanced")
    far, other = cloud.gcp.add_volume("us-central1-b"), cloud.gcp.add_volume(ZONE)
    assert attach(cloud, f"{DISKS}/data", device_name="mine") == "ok"
    assert "resourceInUseByAnotherResource" in attach(cloud, f"{DISKS}/data", "vm-1")
    assert "resourceInUseByAnotherResource" in change(cloud, "delete")
    assert "cannot be used by n2-standard-2" in attach(cloud, f"{DISKS}/fast")
    assert "same project and zone" in attach(cloud, far)
    assert "device name already" in attach(cloud, other, device_name="mine")
    assert "No attached disk" in outcome(lambda: cloud.vm("detach_disk", device_name="data"))


def test_a_deleted_vm_frees_its_disks_and_deletes_those_so_marked(cloud):
    cloud.launch()
    kept, doomed = cloud.gcp.add_volume(ZONE), cloud.gcp.add_volume(ZONE)
    attach(cloud, kept)
    attach(cloud, doomed, auto_delete=True)
    assert [volume.machine for volume in cloud.gcp.volumes()] == ["vm-0", "vm-0"]
    cloud.vm("delete")
    assert [(volume.id, volume.machine) for volume in cloud.gcp.volumes()] == [(kept, None)]
    assert ([volume.id for volume in cloud.gcp.deleted_volumes()], cloud.gcp.leftovers()) == ([doomed], [])


def test_a_snapshot_is_a_copy_that_outlives_its_disk(cloud):
    make(cloud, size_gb=20)
    file = cloud.gcp.volumes()[0].data.data / "weights"
    file.write_text("before")
    assert change(cloud, "create_snapshot", snapshot_resource={"name": "kept"}) == "ok"
    file.write_text("after")
    assert change(cloud, "delete") == "ok"
    assert make(cloud, source_snapshot="global/snapshots/kept").startswith("400 invalid")
    assert make(cloud, source_snapshot="global/snapshots/kept", size_gb=20) == "ok"
    cloud.change("Snapshots.delete", snapshot="kept")
    assert (cloud.gcp.volumes()[0].data.data / "weights").read_text() == "before"
    assert cloud.gcp.snapshots() == []
