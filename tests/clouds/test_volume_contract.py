"""What the Volumes protocol promises, asked of every adapter through its real SDK."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.model.backends import TRAITS, backend_of_volume
from fleet_provider.model.resources import CloudResources
from tests.support.cloud_driver import OTHER, OWNERSHIP, backend, eventually, new_driver, refusal
from tests.support.volumes import ATTEMPT, COPY, DATA, VolumeDriver

__all__ = ["backend"]

OTHER_ZONE = {"aws": "us-east-1b", "gcp": "us-central1-b"}
MISSING = {"aws": "vol-0fffffffffffffff0", "gcp": "projects/team-a/zones/us-central1-a/disks/missing"}
MISSING_SNAPSHOT = {"aws": "snap-0fffffffffffffff0", "gcp": "missing"}
PREFIX = {"aws": "pulumi-fleet:", "gcp": "pulumi-fleet-"}


@pytest.fixture
def driver(backend, sandbox):
    return new_driver(backend)


@pytest.fixture
def volumes(driver):
    return VolumeDriver(driver)


@pytest.fixture
def simulated(backend, sandbox):
    return getattr(sandbox, backend)


def test_a_new_volume_is_ours_and_blank_and_a_repeat_makes_no_second(volumes, driver, backend, simulated):
    disk = volumes.make(tags={"team": "vision"})
    assert volumes.api.create(volumes.request(tags={"team": "vision"})).id == disk.id
    assert [volume.id for volume in simulated.volumes()] == [disk.id]
    assert (disk.ownership.fleet, disk.ownership.id, disk.ownership.owner_key) == (
        "data",
        DATA.id,
        DATA.owner_key,
    )
    assert (disk.region, disk.zone, disk.size_gb) == (driver.region, driver.zone, 20)
    assert (disk.is_blank, disk.tags, disk.attachments) == (True, {"team": "vision"}, ())
    assert backend_of_volume(disk.id) == backend
    assert disk.created_at.tzinfo

    volumes.api.mark_formatted(disk)
    volumes.api.mark_formatted(disk)
    assert volumes.read(disk.id) == replace(disk, is_blank=False)


def test_a_list_is_whole_despite_paging_and_has_only_ours(volumes, driver, simulated, sandbox):
    data, copy = volumes.make(), volumes.make(COPY, zone=OTHER_ZONE[driver.cloud.backend])
    simulated.add_volume(driver.zone)
    sandbox.faults.add(effect="page")
    assert {disk.id for disk in volumes.api.list_ours([driver.region], None)} == {data.id, copy.id}
    assert volumes.api.list_ours([driver.region], "data") == (data,)
    for name in ("dat", "*", 'x" OR name != "y'):
        assert volumes.api.list_ours([driver.region], name) == ()


def test_find_leaves_out_what_is_unknown_and_raises_when_it_cannot_look(volumes, driver, backend, sandbox):
    disk = volumes.make()
    references = [disk.id, MISSING[backend], "not a volume", ""]
    assert volumes.api.find(references, driver.cloud.regions()) == {disk.id: disk}
    sandbox.faults.add(effect="deny")
    assert refusal(volumes.api.find, [disk.id], [driver.region]).kind == "permission"


def test_a_new_volume_is_found_while_lists_lag(volumes, driver, backend, sandbox):
    made = volumes.api.create(volumes.request())
    sandbox.faults.add(effect="lag", times=3)
    assert list(volumes.api.find([made.id, MISSING[backend]], [driver.region])) == [made.id]


def test_a_foreign_volume_is_never_blank_and_never_deleted(volumes, driver, simulated):
    disk = volumes.read(simulated.add_volume(driver.zone, tags={"team": "speech"}))
    assert (disk.ownership, disk.is_blank, disk.tags) == (None, False, {"team": "speech"})
    for seen in (disk, replace(disk, ownership=DATA)):
        assert refusal(volumes.api.delete, seen).kind == "conflict"
    assert simulated.deleted_volumes() == []


def test_a_volume_in_a_newer_format_is_refused(volumes, driver, backend, simulated):
    tags = {f"{PREFIX[backend]}volume-format": "2", f"{PREFIX[backend]}volume-name": "data"}
    reference = simulated.add_volume(driver.zone, tags=tags)
    for call in (lambda: volumes.read(reference), lambda: volumes.api.list_ours([driver.region], "data")):
        with pytest.raises(FleetError, match="Upgrade pulumi-fleet"):
            call()
    assert volumes.api.list_ours([driver.region], None) == ()


def test_a_retag_moves_the_volume_and_its_old_owner_cannot_delete_it(volumes, simulated):
    disk = volumes.make(tags={"team": "vision", "stage": "dev", "kept": "yes"})
    volumes.api.retag(disk, replace(DATA, id=OTHER.id), {"team": "speech"}, ["stage"])
    moved = volumes.read(disk.id)
    assert (moved.ownership.id, moved.is_blank) == (OTHER.id, True)
    assert moved.tags == {"team": "speech", "kept": "yes"}
    assert refusal(volumes.api.delete, disk).kind == "conflict"
    volumes.delete(moved)
    volumes.api.delete(moved)
    assert [volume.id for volume in simulated.deleted_volumes()] == [disk.id]


def test_the_owner_is_read_back_exactly_so_that_its_stack_is_known(volumes):
    long = replace(DATA, owner=f"Acme_Labs/{'vision.' * 12}/Prod-1/données__%41/0")
    disk = volumes.make(long)
    assert disk.ownership == long
    volumes.api.retag(disk, DATA, {}, [])
    assert volumes.read(disk.id).ownership == DATA


def test_it_grows_and_does_not_shrink(volumes, simulated):
    disk = volumes.make()
    for _ in range(6):
        volumes.api.modify(disk, 30, None, None)
    grown = volumes.until(disk, lambda found: found.size_gb == 30)
    assert refusal(volumes.api.modify, grown, 25, None, None).kind == "request"
    assert simulated.volumes()[0].data.size_gb == 30


def test_its_speed_changes(volumes, backend):
    disk = volumes.make(type=TRAITS[backend].volume_type, iops=4000, throughput=200)
    assert (disk.iops, disk.throughput) == (4000, 200)
    volumes.api.modify(disk, 40, 12000, None)
    changed = volumes.until(disk, lambda found: found.iops == 12000)
    assert (changed.size_gb, changed.throughput) == (40, 200)


def test_a_final_snapshot_brings_the_data_back_in_a_volume_that_is_not_blank(volumes, backend, simulated):
    disk = volumes.make(tags={"team": "vision"})
    (simulated.volumes()[0].data.data / "weights").write_text("42")
    snapshot = volumes.snapshot(disk)
    assert volumes.api.final_snapshot(disk, ATTEMPT).id == snapshot.id
    volumes.delete(disk)

    (kept,) = simulated.snapshots()
    assert (kept.id, snapshot.size_gb, snapshot.state, kept.tags["team"]) == (
        snapshot.id,
        20,
        "ready",
        "vision",
    )
    assert not [key for key in kept.tags if "blank" in key]
    (listed,) = volumes.api.list_final_snapshots([disk.region])
    assert (listed.id, listed.region, listed.size_gb, listed.ownership) == (kept.id, disk.region, 20, DATA)
    assert listed.created_at.tzinfo
    (fault,) = volumes.api.check(volumes.request(COPY, snapshot=snapshot.id, size_gb=10))
    assert "needs 20 GB" in fault
    copy = volumes.make(COPY, snapshot=snapshot.id, size_gb=30, zone=OTHER_ZONE[backend])
    assert (copy.is_blank, copy.size_gb, copy.ownership.id) == (False, 30, COPY.id)
    assert (simulated.volumes()[0].data.data / "weights").read_text() == "42"


def test_a_snapshot_that_fails_or_is_refused_says_so(volumes, sandbox):
    disk = volumes.make()
    sandbox.faults.add(effect="no-quota", times=1)
    assert "quota" in refusal(volumes.api.final_snapshot, disk, "1" * 16).kind
    sandbox.faults.add(effect="kill-pending", times=1)
    assert volumes.snapshot(disk).state == "failed"


def test_check_names_each_fault_and_changes_nothing(volumes, driver, backend, sandbox):
    assert volumes.api.check(volumes.request()) == ()
    assert volumes.api.check(volumes.request(type=TRAITS[backend].volume_type, size_gb=2048)) == ()
    for changes, words in (
        ({"type": "fast"}, "no volume type 'fast'"),
        ({"size_gb": 100_000}, "`size` asks for 100,000"),
        ({"iops": 1}, "`iops`"),
        ({"throughput": 1}, "`throughput`"),
        ({"type": TRAITS[backend].volume_type, "iops": 20_000}, "at most 10,000 IOPS"),
        ({"type": TRAITS[backend].volume_type, "iops": 3000, "throughput": 1000}, "4,000"),
        ({"zone": driver.zone[:-1] + "z"}, driver.zone),
        ({"zone": "mars-1"}, "mars-1"),
        ({"snapshot": MISSING_SNAPSHOT[backend]}, "no snapshot"),
        ({"snapshot": "../x y"}, "no snapshot"),
        ({"tags": {f"{PREFIX[backend]}name": "train"}}, "Rename it"),
    ):
        (fault,) = volumes.api.check(volumes.request(**changes))
        assert words in fault
    assert not [call for call in sandbox.faults.calls if call.mutating]


@pytest.mark.parametrize(("effect", "kind"), [("no-capacity", "capacity"), ("no-quota", "quota")])
def test_a_refused_create_has_its_kind_and_leaves_nothing(volumes, sandbox, effect, kind):
    sandbox.faults.add(effect=effect)
    assert refusal(volumes.api.create, volumes.request()).kind == kind
    assert sandbox.leftovers() == []


def test_a_volume_serves_one_machine_at_a_time_and_outlives_it(volumes, driver, simulated):
    disk, far = volumes.make(), volumes.make(COPY, zone=OTHER_ZONE[driver.cloud.backend])
    first, second = driver.run((0, 1))
    volumes.attach(disk, first)
    attached = volumes.attach(disk, first)
    for error in (refusal(volumes.api.attach, disk, second), refusal(volumes.api.delete, disk)):
        assert (error.kind, first.id in error.message) == ("in-use", True)
    assert "share a zone" in refusal(volumes.api.attach, far, first).message
    volumes.api.detach(disk, second)
    assert volumes.read(disk.id) == attached

    volumes.detach(disk, first)
    volumes.detach(disk, first)
    assert driver.cloud.stop([second], discard_local_ssd=True) == {}
    eventually(lambda: [m for m in driver.held().machines if m.state == "stopped" and not m.is_stopping])
    volumes.attach(disk, second)
    driver.destroy()
    volumes.api.detach(disk, second)
    assert volumes.read(disk.id) == disk
    assert simulated.deleted_volumes() == []


def test_several_volumes_attach_to_one_machine_at_once(volumes, driver):
    disks = [volumes.make(replace(DATA, id=f"{n}" * 16)) for n in range(4)]
    (machine,) = driver.run()
    with ThreadPoolExecutor() as pool:
        attached = list(pool.map(lambda disk: volumes.attach(disk, machine), disks))
    assert len({disk.serial for disk in attached}) == 4
    assert all(len(disk.serial) <= 20 for disk in attached)


@pytest.mark.parametrize("effect", ["lose-reply", "error-after", "throttle"])
def test_each_change_is_made_once_whatever_happens_to_its_first_call(
    volumes, driver, simulated, sandbox, effect
):
    (machine,) = driver.run()

    def despite_fault(step, *arguments):
        sandbox.faults.add(effect=effect, mutating=True, times=1)
        result = step(*arguments)
        assert sandbox.faults.armed == []
        return result

    disk = despite_fault(volumes.make)
    despite_fault(volumes.attach, disk, machine)
    despite_fault(volumes.api.mark_formatted, disk)
    despite_fault(volumes.api.modify, disk, 30, None, None)
    despite_fault(volumes.detach, disk, machine)
    despite_fault(volumes.snapshot, disk)
    despite_fault(volumes.delete, disk)
    assert [(volume.id, volume.size_gb) for volume in simulated.deleted_volumes()] == [(disk.id, 30)]
    assert (simulated.volumes(), len(simulated.snapshots())) == ([], 1)


def test_nothing_that_a_fleet_does_sees_or_touches_a_volume_of_the_same_name_and_id(
    volumes, driver, backend, simulated
):
    cloud, disk = driver.cloud, volumes.make(OWNERSHIP, tags={"team": "vision"})
    volumes.snapshot(disk)
    for name in (None, OWNERSHIP.fleet):
        assert cloud.list_resources([driver.region], name) == CloudResources()
    (machine,) = driver.run()
    volumes.attach(disk, machine)

    def tags():
        return [dict(stored.tags) for stored in (*simulated.volumes(), *simulated.snapshots())]

    before = tags()
    # Every release finds and reads a fleet's resources by these keys.
    fleet_keys = {PREFIX[backend] + key for key in ("name", "id", "format", "owner-key", "launch")}
    assert [fleet_keys & set(found) for found in before] == [set(), set()]
    cloud.retag(driver.held(), {"stage": "prod"}, ["team"])
    cloud.set_ownership(driver.held(), OTHER)
    cloud.mark_prepared(driver.held().machines)
    assert cloud.delete_blockers(driver.held()) == ()
    assert [found.id for found in volumes.api.list_ours([driver.region], OWNERSHIP.fleet)] == [disk.id]
    driver.destroy()
    assert (tags(), simulated.deleted_volumes()) == (before, [])


def test_a_price_has_size_and_speed_and_then_comes_from_disk(volumes, backend, sandbox):
    request = volumes.request(type=TRAITS[backend].volume_type, size_gb=1000, iops=5000, throughput=240)
    free_throughput = {"aws": 125, "gcp": 140}[backend]
    price = 1000 * 0.08 + 2000 * 0.005 + (240 - free_throughput) * 0.04
    assert volumes.api.monthly_price(request) == pytest.approx(price)
    disk = volumes.api.create(request)

    again = new_driver(backend).cloud
    again.account()
    calls = len(sandbox.faults.calls)
    assert again.volumes.monthly_price(disk) == pytest.approx(price)
    assert len(sandbox.faults.calls) == calls


def test_a_price_that_cannot_be_read_is_unknown(volumes, sandbox):
    sandbox.faults.add(effect="deny")
    assert volumes.api.monthly_price(volumes.request()) is None


def test_it_knows_what_a_machine_type_takes_and_has(volumes, driver, backend):
    machine = driver.offer().machine
    assert volumes.api.misfit([], machine) is None
    assert volumes.api.misfit([volumes.request()] * 3, machine) is None
    assert "would get 200" in volumes.api.misfit([volumes.request()] * 200, machine)
    names = {"aws": ("p5.48xlarge", "m7i.large"), "gcp": ("a3-highgpu-8g", "n2-standard-2")}[backend]
    large, small = (driver.offer(name).machine for name in names)
    assert [volumes.api.has_local_ssd(kind, driver.region) for kind in (large, small)] == [True, False]
    assert volumes.api.misfit([volumes.request(type=TRAITS[backend].volume_type)], large) is None
