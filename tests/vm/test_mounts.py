"""Mounts on a guest with real disks, udev, systemd, NFS and FUSE. A boot is costly, so this is one story."""

import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import asyncssh
import pytest

from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.model.mounts import NodeMount
from fleet_provider.planning.launch.user_data import as_sent, boot_report, user_data
from fleet_provider.spec import load_spec
from tests.support.node_mounts import FLEET, MountedNode, nfs, volume
from tests.support.s3_server import CREDENTIALS, serve_bucket
from tests.support.sshd import public_line, write_key
from tests.vm import guest_files
from tests.vm.qemu import QemuGuest
from tests.vm.test_boot import PATIENCE, wait_for

pytestmark = pytest.mark.timeout(5400)

MIB = 2**20
ADDRESS = "127.64.0.1"
DATA = volume("/data", "vol0123456789abcdef0", may_format=True)
SCRATCH = NodeMount("/scratch", "local", "local")
# As Compute Engine attaches a disk. Unlike QEMU's NVMe disk, it can grow while the guest runs.
GROWING = volume("/growing", "growing", may_format=True)
RESTORED = volume("/mnt/from a snapshot", "vol0fedcba9876543210", may_format=True)
SHARED = nfs("/data/shared", "nfs://127.0.0.1/srv/export", options="vers=4.2,retry=0")
BUCKET = NodeMount(
    "/corpus", "s3", "s3://corpus", options="s3-endpoint=http://10.0.2.100:9000,vfs-write-back=40s"
)
ALL = (DATA, SCRATCH, GROWING, RESTORED, SHARED, BUCKET)

NVME_DISKS = {"data": DATA.source, "restored": RESTORED.source, "ssd0": "ssd0", "ssd1": "ssd1"}
# Google's images have a rule that names local SSDs like this.
SSD_RULE = (
    'KERNEL=="nvme*n1", ATTRS{serial}=="ssd0*", SYMLINK+="disk/by-id/google-local-nvme-ssd-0"\n'
    'KERNEL=="nvme*n1", ATTRS{serial}=="ssd1*", SYMLINK+="disk/by-id/google-local-nvme-ssd-1"\n'
)
# QEMU runs this for each of the guest's connections to the S3 server, with the connection as its input.
RELAY = """import os, select, socket, sys
server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
ends = {0: server.fileno(), server.fileno(): 0}
while data := os.read(ready := select.select(ends, [], [])[0][0], 4096):
    os.write(ends[ready], data)
"""


@pytest.fixture
def bucket():
    with serve_bucket() as served:
        yield served


@pytest.fixture
def guest_and_node(tmp_path, bucket):
    key = write_key(tmp_path / "key", "ed25519")
    fields = {"backends": ["aws"], "nodes": 1, "readiness": "cloud", "setup": "echo from setup >/data/file"}
    spec = load_spec(fields)
    text = user_data(spec, public_line(key), "aws", [0], {0: [DATA, SCRATCH]}, FLEET)
    files = guest_files.files("node", as_sent(text, "aws"), {}) | {
        "/etc/udev/rules.d/65-local-ssds.rules": SSD_RULE,
        "/etc/exports": "/srv/export 127.0.0.1(rw,no_subtree_check,fsid=7)\n",
        "/etc/nfs.conf.d/quick.conf": "[nfsd]\ngrace-time=10\nlease-time=10\n",
        "/root/.aws/credentials": CREDENTIALS,
    }
    # It has udev, and an NFS server that starts only when it is told to.
    links = {path: to for path, to in guest_files.LINKS.items() if "udev" not in path}
    devices = ["-device", "virtio-scsi-pci", *drive(tmp_path, "growing")]
    devices += ["-device", "scsi-hd,drive=growing,vendor=Google,product=PersistentDisk,serial=growing"]
    for name, serial in NVME_DISKS.items():
        devices += [*drive(tmp_path, name), "-device", f"nvme,drive={name},serial={serial}"]
    (tmp_path / "relay.py").write_text(RELAY)
    network = f",guestfwd=tcp:10.0.2.100:9000-cmd:{sys.executable} -IS {tmp_path}/relay.py {bucket.port}"
    with socket.socket() as port_holder:
        port_holder.bind(("127.0.0.1", 0))
        port, image = port_holder.getsockname()[1], Path(os.environ["VM_IMAGE"])
        guest = QemuGuest(
            image, tmp_path / "guest", port, lambda: guest.stop(), files, links, devices, network
        )
        yield guest, MountedNode(Endpoint(ADDRESS, port, spec.login.user, str(key)), PATIENCE)
        guest.destroy()


def drive(folder, name, size=64 * MIB):
    with (folder / name).open("wb") as file:
        file.truncate(size)
    return "-drive", f"file={folder / name},format=raw,if=none,id={name},cache=unsafe"


def start(guest):
    guest.start()
    guest.expose(ADDRESS)


def sizes(node):
    return {mount.path: (mount.size_bytes or 0) // MIB for mount in node.probe().mounts}


def uuid_of(image):
    return subprocess.run(["blkid", "-p", "-ovalue", "-sUUID", image], capture_output=True, check=True).stdout


def await_states(node, boot_id_before, **others):
    def has_them():
        try:
            is_new_boot = node.run("cat /proc/sys/kernel/random/boot_id") != boot_id_before
            return is_new_boot and node.states() == {each.path: others.get(each.kind, "ok") for each in ALL}
        except (HostError, OSError, asyncssh.Error):
            return False

    wait_for(has_them)


def test_real_mounts_are_made_once_come_back_grow_and_fail_safely(guest_and_node, bucket, tmp_path):
    guest, node = guest_and_node
    start_nfs = "sudo mkdir -pm 777 /srv/export && sudo mount -t nfsd nfsd /proc/fs/nfsd; sudo exportfs -r"
    start_nfs += " && sudo rpc.mountd -N 2 -N 3 >/dev/null 2>&1; sudo rpc.nfsd -N 3 2"

    # User data formats the volume and joins the SSDs, before `setup`.
    start(guest)
    wait_for(lambda: boot_report(guest.console))
    assert boot_report(guest.console).setup_exit_code == 0, guest.console
    assert node.run("echo from the login | tee -a /scratch/file >/data/own; cat /data/file") == "from setup"
    first_uuid = uuid_of(tmp_path / "data")

    # More mounts come over SSH. One is a disk with a partition, which must not be taken for a blank one.
    restored = f"/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_{RESTORED.source}"
    node.run(f"echo , | sudo sfdisk -q {restored} && sudo udevadm settle")
    assert "has partitions with 0 file systems" in node.refusal(DATA, SCRATCH, RESTORED)
    node.run(f"mkdir old && echo old >old/file && sudo mkfs.ext4 -q -d old {restored}-part1 && {start_nfs}")
    bucket.put("tokens", b"from the bucket")
    assert node.apply(*ALL) == {DATA.source, GROWING.source, RESTORED.source}
    reading = f"cat /data/shared/file /corpus/tokens; echo; cat {shlex.quote(RESTORED.path)}/file"
    assert node.run(f"echo shared >/srv/export/file; {reading}") == "shared\nfrom the bucket\nold"
    before = sizes(node)
    assert before["/scratch"] > 90

    guest.tell_monitor("block_resize growing 256M")
    wait_for(lambda: sizes(node)["/growing"] > 200)

    # A server that has gone hangs neither the probe, an unmount nor a boot.
    node.run("sudo rpc.nfsd 0")
    for _ in range(2):
        probe = node.probe()
        assert [mount.path for mount in probe.mounts if mount.state == "hung"] == ["/data/shared"]
        assert probe.inventory.disk_gb
    assert node.run("pgrep -cx 'stat|flock' || true") == "0"
    assert "its server does not answer" in node.refusal(*ALL)
    node.apply(*(mount for mount in ALL if mount != SHARED))
    assert "cannot mount /data/shared: " in node.refusal(*ALL)
    boot_id = node.run("cat /proc/sys/kernel/random/boot_id")
    node.run("echo at a reboot >/corpus/last && sudo systemd-run --no-block systemctl reboot")
    await_states(node, boot_id, nfs="missing")
    assert bucket.contents()["last"] == b"at a reboot\n"
    assert node.run("cat /scratch/file; touch /data/shared/file 2>/dev/null || echo refused").endswith(
        "login\nrefused"
    )
    node.run(start_nfs)
    await_states(node, boot_id)

    # A stop erases the SSDs, and the volume grows meanwhile.
    node.run("sudo umount /data/shared && sudo systemd-run --no-block systemctl poweroff")
    wait_for(lambda: not guest.is_on)
    for name in ("ssd0", "ssd1"):
        drive(tmp_path, name)
    os.truncate(tmp_path / "data", 256 * MIB)
    start(guest)
    await_states(node, boot_id, nfs="missing")
    wait_for(lambda: sizes(node)["/data"] > 200)
    assert node.run("cat /data/file /data/own; ls /scratch") == "from setup\nfrom the login\nlost+found"
    assert uuid_of(tmp_path / "data") == first_uuid

    # Not even root writes under a missing mount.
    assert node.run("sudo umount /growing; sudo touch /growing/file 2>/dev/null || echo refused") == "refused"
    pid = node.run("cd /scratch && { sleep 3000 >/dev/null 2>&1 </dev/null & echo $!; }")
    assert f"/scratch: it is in use by sleep (pid {pid} of {node.endpoint.user})" in node.refusal()
    node.run(f"kill {pid}; echo at an unmount >/corpus/last")
    node.remove()
    assert bucket.contents()["last"] == b"at an unmount\n"
    left = "/data /scratch /growing /corpus /mnt/* /etc/pulumi-fleet"
    left += " /etc/udev/rules.d/90-* /etc/systemd/system/*fleet*"
    assert node.run(f"ls -d {left} 2>/dev/null; pgrep rclone; true") == ""

    # Where the image has mounted the SSDs itself, that mount is used.
    node.run("sudo mkdir /opt/nvme && sudo mount /dev/md/*pulumi-fleet /opt/nvme && touch /opt/nvme/own")
    node.apply(SCRATCH)
    assert node.run("ls /scratch/own") == "/scratch/own"
    node.remove()
    assert node.run("ls /opt/nvme/own") == "/opt/nvme/own"
