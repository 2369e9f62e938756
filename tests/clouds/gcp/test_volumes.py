from dataclasses import replace

import pytest

from fleet_provider.clouds.gcp import series, volume_types
from fleet_provider.model.volumes import Attachment, DiskRequest
from tests.sandbox.gcp.client import Client
from tests.support.cloud_driver import new_driver, refusal
from tests.support.volumes import COPY, DATA, VolumeDriver

KEY = "projects/team-a/locations/us-central1/keyRings/ml/cryptoKeys/data"


@pytest.fixture
def volumes(sandbox):
    return VolumeDriver(new_driver("gcp"))


def test_a_disk_is_found_by_path_link_or_a_name_that_is_unique(volumes):
    disk = volumes.make()
    name = disk.id.rpartition("/")[2]
    references = [disk.id, f"https://www.googleapis.com/compute/v1/{disk.id}", name]
    assert volumes.api.find(references, [disk.region]) == dict.fromkeys(references, disk)
    assert volumes.api.find([name, disk.id.replace("central1-a", "central1-z")], ["us-east4"]) == {}
    volumes.make(zone="us-central1-b")
    assert refusal(volumes.read, name).code == "AmbiguousDisk"


def test_a_clone_with_our_labels_is_neither_ours_nor_blank(volumes, sandbox):
    disk = volumes.make(replace(DATA, protected=True))
    clone = volumes.read(sandbox.gcp.add_volume(disk.zone, tags=sandbox.gcp.volumes()[0].tags))
    assert (clone.ownership, clone.is_blank, disk.ownership.protected) == (None, False, True)
    assert volumes.api.list_ours([], "data") == (disk,)


def test_a_name_that_is_taken_or_unreadable_and_a_fleets_label_are_refused(volumes, sandbox):
    volumes.make()
    assert refusal(volumes.api.create, volumes.request(replace(DATA, id=DATA.id[:8] * 2))).kind == "conflict"
    assert refusal(volumes.api.create, volumes.request(replace(COPY, fleet="d"))).code == "InvalidName"
    forged = volumes.request(COPY, tags={"pulumi-fleet-name": "train"})
    assert refusal(volumes.api.create, forged).code == "InvalidLabel"
    assert len(sandbox.gcp.volumes()) == 1


def test_a_key_is_checked_and_passed_on(volumes, sandbox):
    (fault,) = volumes.api.check(volumes.request(kms_key="alias/fleet"))
    assert "`kms_key` must be a path" in fault
    volumes.make(kms_key=KEY)
    assert sandbox.gcp.volumes()[0].kms_key == KEY


@pytest.mark.parametrize("size_gb", [4, 6, 7, 101, 2048, 40_000])
def test_the_plan_has_the_price_of_the_speed_that_google_gives_by_default(volumes, size_gb):
    request = volumes.request(type="hyperdisk-balanced", size_gb=size_gb)
    assert volumes.api.monthly_price(request) == volumes.api.monthly_price(volumes.api.create(request)) > 0


def test_persistent_disks_are_priced_by_size_alone(volumes):
    kinds = ("pd-standard", "pd-balanced", "pd-ssd", "hyperdisk-ml")
    prices = [volumes.api.monthly_price(volumes.request(type=kind, size_gb=100)) for kind in kinds]
    assert prices == [4, 10, 17, None]


def test_the_table_of_disk_types_agrees_with_the_sandbox(sandbox):
    for machine in sandbox.world.gcp.all_machine_types.values():
        kinds = ("pd-standard", "pd-balanced", "pd-ssd", "hyperdisk-balanced")
        assert {kind for kind in kinds if series.takes_disk(machine.name, kind)} == set(machine.disk_types)


@pytest.mark.parametrize(
    ("machine", "kinds"),
    [
        ("n1-standard-8", ""),
        ("a2-highgpu-1g", "ml"),
        ("g2-standard-4", "ml throughput"),
        ("g4-standard-48", "balanced ml throughput"),
        ("g4-standard-384", "balanced extreme ml throughput"),
        ("a3-highgpu-2g", "balanced ml throughput"),
        ("a3-highgpu-8g", "balanced extreme ml throughput"),
        ("a3-ultragpu-8g", "balanced extreme ml"),
        ("a4-highgpu-8g", "balanced extreme ml"),
        ("a4x-highgpu-4g", "balanced extreme ml"),
        ("a4x-maxgpu-4g-metal", "balanced extreme ml throughput"),
    ],
)
def test_gpu_machines_take_the_hyperdisks_that_googles_guides_list(machine, kinds):
    every = ("balanced", "extreme", "ml", "throughput")
    assert [kind for kind in every if series.takes_disk(machine, f"hyperdisk-{kind}")] == kinds.split()
    assert not series.takes_disk(machine, "pd-extreme")


def test_speeds_have_the_defaults_and_limits_of_googles_guides():
    def request(kind, size_gb=2048, **speeds):
        return DiskRequest(DATA, "us-central1-a", f"hyperdisk-{kind}", size_gb, **speeds)

    defaults = [volume_types.speeds(request(kind)) for kind in ("extreme", "ml", "throughput")]
    assert defaults == [(204_800, None), (None, 49_152), (None, 180)]
    for refused, words in (
        (request("balanced", iops=64_000, throughput=200), "must be 250 MiB/s"),
        (request("extreme", 64, iops=80_000), "at most 76,800"),
        (request("throughput", throughput=10), "20 to 2,400"),
    ):
        (fault,) = volume_types.faults(refused)
        assert words in fault


def test_a_misfit_says_what_to_change(volumes, sandbox):
    machine = volumes.fleet.offer().machine
    assert 'type="pd-balanced"' in volumes.api.misfit([volumes.request(type="hyperdisk-balanced")], machine)
    elsewhere = replace(volumes.make(), id="projects/team-b/zones/us-central1-a/disks/data")
    assert "Set `gcp.project`" in volumes.api.misfit([elsewhere], machine)


def test_a_late_detach_spares_a_later_machine_of_the_same_name(volumes):
    disk, (old,) = volumes.make(), volumes.fleet.run()
    volumes.attach(disk, old)
    volumes.fleet.end_machines()
    (new,) = volumes.fleet.run()
    volumes.attach(disk, new)
    volumes.api.detach(disk, old)
    assert volumes.read(disk.id).attachments == (Attachment(old.id, "attached"),)


def test_a_boot_disk_is_no_volume(volumes):
    (machine,) = volumes.fleet.run()
    boot = volumes.read(f"projects/team-a/zones/{machine.zone}/disks/{machine.id}")
    assert (boot.ownership, volumes.api.list_ours([], None)) == (None, ())
    for change in (volumes.api.attach, volumes.api.detach):
        assert refusal(change, boot, machine).kind == "conflict"


def test_a_disk_that_was_set_to_end_with_its_machine_blocks_the_delete(volumes, sandbox):
    driver, disk = volumes.fleet, volumes.make()
    (machine,) = driver.run()
    volumes.attach(disk, machine)
    Client(sandbox).vm("set_disk_auto_delete", machine.id, device_name=disk.serial, auto_delete=True)
    (blocker,) = driver.cloud.delete_blockers(driver.held())
    assert f"--device-name {disk.serial} --no-auto-delete" in blocker
    assert refusal(volumes.api.attach, disk, machine).kind == "conflict"
    volumes.detach(disk, machine)
    assert driver.cloud.delete_blockers(driver.held()) == ()
