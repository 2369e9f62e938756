"""Mounts on the sandbox's guests. tests/vm and tests/fuse do the same with real disks and servers."""

import shlex
import threading
from dataclasses import replace

import pytest

from fleet_provider.hosts.mounts import MountError
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.model.mounts import NodeMount
from fleet_provider.planning.launch.user_data import as_sent, boot_report, user_data
from fleet_provider.planning.nodes.mount_scripts import mount_script
from fleet_provider.spec import load_spec
from fleet_sandbox.faults import Faults
from fleet_sandbox.guests import BlockDevice, Guests, Hardware
from tests.support.node_mounts import FLEET, MountedNode, leave_unsent_file, nfs, volume
from tests.support.polling import eventually
from tests.support.sshd import public_line, write_key

AWS, GCP = {"latest/meta-data/ami-launch-index": "1"}, {"computeMetadata/v1/instance/name": "node-1"}
NEW = volume("/data", may_format=True)
BUCKET = NodeMount("/corpus", "s3", "s3://corpus/tokens")
LOCAL = NodeMount("/scratch", "local", "local")


@pytest.fixture
def boot(tmp_path):
    key = write_key(tmp_path / "key", "ed25519")

    def boot(metadata=None, ssds=(), make_user_data=None, wait=True):
        plain = f"#cloud-config\nssh_authorized_keys: [{public_line(key)}]\n"
        text = make_user_data(public_line(key)) if make_user_data else plain
        guest = guests.boot("node", Hardware(2, 4, local_ssds=ssds), text, "127.128.0.5", metadata=metadata)
        guest.expose(guests.new_public_ip())
        if wait:
            guest.wait_until_booted()
        return guest, MountedNode(Endpoint(guest.public_ip, guests.port, guest.user, str(key)))

    with Guests(tmp_path / "guests", Faults(())) as guests:
        yield boot


@pytest.fixture
def disk(tmp_path):
    return BlockDevice(tmp_path / "disk", 100)


def files_of(guest):
    return {path for path in guest.root.rglob("*") if not path.is_dir()} - {
        guest.root / "proc/self/mountinfo"
    }


def uses(guest, tool):
    return [line for line in guest.command_log if line.startswith(f"{tool} ")]


@pytest.mark.parametrize("cloud", [AWS, GCP], ids=["aws", "gcp"])
def test_a_new_volume_is_formatted_once_comes_back_by_itself_and_grows(boot, disk, cloud, tmp_path):
    guest, node = boot(cloud)
    other = BlockDevice(tmp_path / "other", 1)
    guest.attach_disk("vol011", other)
    guest.attach_disk("vol01", disk)
    assert node.apply(NEW) == {"vol01"}
    node.run('echo kept >"$PULUMI_FLEET_SYSROOT/data/file"')
    assert node.apply(NEW) == {"vol01"}
    assert len(uses(guest, "mount")) == 1
    disk.resize(200)
    assert [(mount.state, mount.size_bytes) for mount in node.probe().mounts] == [("ok", 200 * 2**30)]

    guest.stop()
    assert not guest.is_disk_mounted("vol01")
    disk.resize(300)
    guest.start()
    eventually(lambda: disk.file_system_gb == 300)
    assert guest.storage.folder("/data/file").read_text() == (disk.data / "file").read_text() == "kept\n"
    assert (disk.times_formatted, other.times_formatted) == (1, 0)


@pytest.mark.parametrize(
    "signature, may_format, words",
    [
        ("", False, "has no file system, and only a new one is formatted"),
        ("unreadable", True, "its disk cannot be read"),
        ("gpt", True, "has partitions with 0 file systems"),
        ("crypto_LUKS", True, "holds crypto_LUKS, which is no file system"),
    ],
)
def test_a_volume_that_is_not_surely_new_and_blank_is_never_formatted(
    boot, disk, signature, may_format, words
):
    guest, node = boot(AWS)
    disk.format(signature)
    guest.attach_disk("vol01", disk)
    assert words in node.refusal(volume("/data", may_format=may_format))
    (mount,) = node.probe().mounts
    assert (mount.state, words in mount.detail, disk.times_formatted) == ("missing", True, 0)


def test_a_volume_that_has_lost_its_signature_is_not_formatted_again(boot, disk):
    guest, node = boot(AWS)
    guest.attach_disk("vol01", disk)
    node.apply(NEW)
    guest.storage.add_fault("lost", "/data")
    disk.format("")
    assert "has no file system" in node.refusal(NEW)
    assert disk.times_formatted == 1


def test_a_failure_still_tells_which_volumes_have_a_file_system(boot, disk):
    guest, node = boot(AWS)
    guest.attach_disk("vol01", disk)
    guest.storage.refuse_share("files.lab:/export", "access denied by server")
    with pytest.raises(MountError, match=r"cannot mount /shared: .*access denied by server") as caught:
        node.apply(NEW, nfs("/shared"), volume("/third", "vol03"))
    assert "no disk with the serial number vol03" in str(caught.value)
    assert caught.value.formatted == {"vol01"}


def test_local_ssds_are_one_file_system_that_outlives_a_reboot_and_is_made_anew_after_a_stop(boot):
    guest, node = boot(GCP, ssds=(375, 375))
    node.apply(LOCAL)
    assert node.probe().mounts[0].size_bytes == 750 * 2**30
    guest.storage.folder("/scratch/file").touch()
    guest.reboot()
    eventually(guest.storage.folder("/scratch/file").exists)
    guest.stop()
    guest.start()
    eventually(lambda: guest.storage.is_mounted("/scratch"))
    assert list(guest.storage.folder("/scratch").iterdir()) == []
    assert "has no local SSDs" in boot(AWS)[1].refusal(LOCAL)


def test_a_change_leaves_the_other_mounts_alone_and_leaving_undoes_only_what_we_did(boot):
    guest, node = boot()
    before = files_of(guest)
    guest.storage.folder("/mnt/empty").mkdir(parents=True)
    odd = nfs("/mnt/new/it's a $(touch x) \\ %n", "nfs://files.lab/a b", options="vers=4.1,bg")
    node.apply(nfs("/mnt/empty"), odd, BUCKET)
    assert "-o rw,vers=4.1 -t nfs --source files.lab:/a b " in uses(guest, "mount")[-1]
    assert node.states() == {"/corpus": "ok", "/mnt/empty": "ok", odd.path: "ok"}
    assert guest.storage.folder("/corpus").resolve() == guest.storage.share("s3:corpus/tokens")
    node.apply(nfs("/mnt/empty", read_only=True), odd, fleet="00000000000000bb")
    assert (len(uses(guest, "umount")), len(uses(guest, "mount"))) == (2, 4)

    node.remove()
    assert node.states() == {"/mnt/empty": "ok", odd.path: "ok"}
    node.remove("00000000000000bb")
    assert files_of(guest) == before
    assert [path.name for path in guest.storage.folder("/mnt").iterdir()] == ["empty"]
    assert sorted(line.split()[1] for line in uses(guest, "chattr")) == ["+i"] * 4 + ["-i"] * 4


def test_an_inner_mount_follows_the_one_that_it_is_in(boot, disk):
    guest, node = boot(AWS)
    guest.attach_disk("vol01", disk)
    inner = nfs("/data/sets/shared")
    (guest.storage.share("files.lab:/export") / "file").touch()
    node.apply(inner)
    node.apply(inner, NEW)
    assert guest.is_disk_mounted("vol01")
    guest.reboot()
    eventually(guest.storage.folder("/data/sets/shared/file").exists)
    node.remove()
    assert (list(disk.data.iterdir()), guest.storage.folder("/data").exists()) == ([], False)


def test_a_check_names_what_is_in_the_way_and_neither_it_nor_a_refused_apply_changes_anything(boot):
    guest, node = boot(AWS)
    for path in ("/full/sub/model.pt", "/file", "/taken/inner/"):
        guest.storage.folder(path).parent.mkdir(parents=True, exist_ok=True)
    guest.storage.folder("/full/sub/model.pt").touch()
    guest.storage.folder("/file").touch()
    node.run('cd "$PULUMI_FLEET_SYSROOT" && mkdir taken/inner && mount -t tmpfs none "$(pwd -P)/taken/inner"')
    before = files_of(guest)
    mounts = [replace(BUCKET, path=path) for path in ("/file", "/full", "/taken")] + [nfs("/unused")]
    assert [problem.partition(" cannot mount ")[2] for problem in node.check(*mounts).problems] == [
        "/file: it is a file, not a folder.",
        "/full: it would hide /full/sub/model.pt. Move the files away, or choose another path.",
        "/taken: something else is mounted on /taken/inner. Unmount that, or choose another path.",
        "/unused: the host lacks its client. Install nfs-common there.",
    ]
    assert "model.pt" in node.refusal(*mounts)
    assert (files_of(guest), uses(guest, "apt-get")) == (before, [])


def test_without_sudo_a_mount_is_refused_and_leaving_needs_none(boot):
    guest, node = boot()
    guest.refuse_sudo()
    assert "need sudo" in node.check(nfs("/shared")).problems[0]
    assert "need sudo" in node.refusal(nfs("/shared"))
    node.remove()


def test_leaving_needs_no_sudo_where_only_another_fleet_has_mounts(boot):
    guest, node = boot()
    node.apply(nfs("/shared"), fleet="00000000000000bb")
    guest.refuse_sudo()
    node.remove()
    with pytest.raises(MountError, match="need sudo"):
        node.remove("00000000000000bb")


@pytest.mark.parametrize("server", ["files.lab", "[fd00::1]"])
def test_an_nfs_servers_port_becomes_an_option(server):
    mounts = {0: [nfs("/a", f"nfs://{server}:2050/export", options="hard")]}
    call = mount_script("apply", mounts, FLEET, patience=1, may_install=False).splitlines()[-4]
    assert shlex.split(shlex.split(call)[2])[-2:] == [f"source={server}:/export", "options=port=2050,hard"]


def test_files_that_wait_for_their_upload_are_seen_after_the_mount_is_lost(boot):
    guest, node = boot()
    node.apply(BUCKET)
    leave_unsent_file(guest)
    guest.storage.add_fault("lost", "/corpus")
    assert [(mount.state, mount.unsent_files) for mount in node.probe().mounts] == [("missing", 1)]
    assert "1 of its files are not uploaded" in node.refusal()


def test_without_systemd_cron_brings_a_mount_back_and_its_lack_is_told(boot):
    guest, node = boot()
    guest.remove_systemd()
    assert "will not come back after a reboot" in node.check(BUCKET).warnings[0]
    guest.storage.folder("/etc/cron.d").mkdir(parents=True)
    assert node.check(BUCKET).warnings == ()
    node.apply(BUCKET)
    guest.reboot()
    guest.wait_until_booted()
    assert node.states() == {"/corpus": "missing"}
    (job,) = guest.storage.folder("/etc/cron.d").iterdir()
    node.run(job.read_text().removeprefix("@reboot root "))
    assert node.states() == {"/corpus": "ok"}


def test_a_missing_client_is_installed_once_the_package_lock_is_free(boot):
    guest, node = boot(AWS)
    guest.hold_package_lock()

    def release():
        eventually(lambda: len(uses(guest, "apt-get")) > 1)
        guest.hold_package_lock(False)

    threading.Thread(target=release).start()
    node.apply(nfs("/shared"))
    assert guest.storage.is_mounted("/shared")


def test_a_busy_mount_names_its_holder_and_all_mounts_stay(boot):
    guest, node = boot()
    node.apply(nfs("/a"), nfs("/longer", "nfs://files.lab/other"))
    pid = node.run('cd "$PULUMI_FLEET_SYSROOT/a" && { sleep 600 >/dev/null 2>&1 </dev/null & echo $!; }')
    assert f"cannot unmount /a: it is in use by sleep (pid {pid} of " in node.refusal()
    assert uses(guest, "umount") == []


def test_the_probe_tells_each_fault_and_an_apply_mends_it(boot, disk):
    guest, node = boot(AWS)
    guest.attach_disk("vol01", disk)
    mounts = [NEW, *(nfs(f"/{fault}") for fault in ("lost", "stale", "read-only"))]
    node.apply(*mounts)
    for fault in ("lost", "stale", "read-only"):
        guest.storage.add_fault(fault, f"/{fault}")
    guest.detach_disk("vol01")
    assert [(mount.path, mount.state, mount.detail) for mount in node.probe().mounts] == [
        ("/data", "stale", "its disk is no longer attached"),
        ("/lost", "missing", ""),
        ("/read-only", "read-only", ""),
        ("/stale", "stale", "Stale file handle"),
    ]
    guest.attach_disk("vol01", disk)
    node.apply(*mounts)
    assert set(node.states().values()) == {"ok"}


def test_a_hung_mount_does_not_hang_the_probe(boot):
    guest, node = boot()
    node.apply(nfs("/shared"))
    guest.storage.add_fault("hung", "/shared")
    # A probe that waited for its own time limit would outlast the test's.
    probe = node.probe(timeout=3600)
    assert ([mount.state for mount in probe.mounts], probe.inventory.cpus) == (["hung"], 2)
    guest.storage.clear_faults()
    assert node.states() == {"/shared": "ok"}


def launch(mounts, **fields):
    spec = load_spec({"backends": ["aws"], "nodes": 2, "readiness": "cloud", **fields})
    return lambda key: user_data(spec, key, "aws", [0, 1], mounts, FLEET)


def test_user_data_waits_for_its_own_volume_and_mounts_before_setup(boot, disk):
    mounts = {num: [volume("/data", f"vol0{num}", may_format=True), BUCKET] for num in (0, 1)}
    make = launch(mounts, setup='touch "$PULUMI_FLEET_SYSROOT/data/from-setup"', autostop={"idle": "1h"})
    assert len(as_sent(make("key"), "aws")) < 14_000, "Too little of AWS's 16 KB is left for `setup`."
    guest, _ = boot(AWS, make_user_data=make, wait=False)
    eventually(lambda: any("is attached" in file.read_text() for file in guest.root.glob("etc/*/*/*/error")))
    guest.attach_disk("vol01", disk)
    guest.wait_until_booted()
    report = boot_report(guest.console)
    assert (report.setup_exit_code, report.failed) == (0, None)
    assert (disk.data / "from-setup").exists()


def test_a_mount_that_fails_in_user_data_is_reported_and_setup_does_not_run(boot):
    guest, _ = boot(AWS, make_user_data=launch({0: [LOCAL], 1: [LOCAL]}, setup="touch ~/ran"))
    report = boot_report(guest.console)
    assert (report.setup_exit_code, report.failed, (guest.home / "ran").exists()) == (1, "mounts", False)
    assert report.setup_output.startswith("It cannot mount /scratch: the node has no local SSDs")


def test_a_mount_keeps_the_key_that_nodes_have_stored_so_that_an_upgrade_does_not_make_it_anew():
    assert " a3034bead4da " in mount_script(
        "apply", {0: [nfs("/shared")]}, FLEET, patience=1, may_install=False
    )
