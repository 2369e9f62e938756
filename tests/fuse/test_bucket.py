"""A guest of the sandbox with real rclone, FUSE and umount in place of their stand-ins, and no systemd."""

import os
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.model.mounts import NodeMount
from fleet_provider.planning.nodes.in_use import node_use
from fleet_sandbox.guests.images import LOGIN_PROFILE
from tests.support.node_mounts import MountedNode
from tests.support.polling import eventually
from tests.support.s3_server import CREDENTIALS, serve_bucket


@pytest.fixture
def bucket():
    with serve_bucket() as served:
        yield served


@pytest.fixture
def guest(sandbox):
    guest = sandbox.rack["gpu1"]
    guest.remove_systemd()
    tools = guest.directory / "bin"
    tools.mkdir(exist_ok=True)
    for name in ("umount", "fusermount3"):
        (tools / name).symlink_to(shutil.which(name))
    (tools / "rclone").write_text(
        f'#!/bin/sh\nAWS_EC2_METADATA_DISABLED=true exec {shutil.which("rclone")} "$@"\n'
    )
    (tools / "rclone").chmod(0o755)
    (guest.home / ".aws").mkdir()
    (guest.home / ".aws/credentials").write_text(CREDENTIALS)
    own = guest.root / "proc/self"
    own.parent.mkdir(exist_ok=True)
    own.symlink_to("/proc/self")
    yield guest
    own.unlink()
    subprocess.run(["umount", "--lazy", "--no-canonicalize", "--quiet", guest.root / "corpus"])


@pytest.fixture
def node(sandbox, guest):
    return MountedNode(Endpoint(guest.public_ip, sandbox.guests.port, guest.user, str(sandbox.identity_file)))


@pytest.fixture
def mount(bucket):
    return NodeMount(
        "/corpus", "s3", "s3://corpus/set one", options=f"s3-endpoint=http://127.0.0.1:{bucket.port}"
    )


def processes(name):
    return [int(pid) for pid in os.listdir("/proc") if pid.isdecimal() and is_living(pid, name)]


def is_living(pid, name):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[1:3] in (
            [f"({name})", state] for state in "RSDT"
        )
    except OSError:
        return False


def test_a_bucket_is_read_and_written_and_an_unmount_waits_for_the_upload(bucket, guest, node, mount):
    bucket.put("set one/a/tokens", b"from the bucket")
    folder = guest.root / "corpus"
    node.apply(replace(mount, options=f"{mount.options},vfs-write-back=5s"))
    assert (folder / "a/tokens").read_bytes() == b"from the bucket"
    assert "allow_other" in Path("/proc/self/mountinfo").read_text().splitlines()[-1]
    with (folder / "checkpoint").open("wb") as file:
        file.write(b"....data")
        file.seek(0)
        file.write(b"head")
        file.flush()
        assert node_use("gpu1", node.probe(), ends_machine=True).work == ("1 file in /corpus to upload",)
        assert f"(pid {os.getpid()} of root)" in node.refusal()
    node.remove()
    assert bucket.contents()["set one/checkpoint"] == b"headdata"
    assert not folder.exists()
    eventually(lambda: not processes("rclone"))


def test_a_read_only_bucket_takes_no_writes_and_a_missing_one_or_a_bad_option_is_refused(guest, node, mount):
    assert "the bucket does not exist" in node.refusal(replace(mount, source="s3://absent"))
    assert "unknown flag: --nonsense" in node.refusal(replace(mount, options=f"{mount.options},nonsense"))
    node.apply(replace(mount, read_only=True))
    assert node.states() == {"/corpus": "ok"}
    with pytest.raises(OSError, match="Read-only file system"):
        (guest.root / "corpus/file").touch()


def test_a_file_that_cannot_be_uploaded_degrades_the_node_and_outlives_its_client(bucket, guest, node, mount):
    node.apply(mount)
    list((guest.root / "corpus").iterdir())
    bucket.delete()
    (guest.root / "corpus/checkpoint").write_text("precious")
    detail = eventually(lambda: node.probe().mounts[0].detail)
    assert "an upload failed: checkpoint" in detail
    assert "1 of its files are not uploaded yet" in node.refusal(patience=1)

    for pid in processes("rclone"):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: node.states() == {"/corpus": "stale"})
    bucket.create()
    node.apply(mount)
    node.remove()
    assert bucket.contents() == {"set one/checkpoint": b"precious"}


def test_probes_of_a_hung_mount_leave_no_pile_of_processes_also_if_it_is_on_the_path(guest, node, mount):
    node.apply(mount)
    profile = guest.root / LOGIN_PROFILE
    profile.parent.mkdir(parents=True)
    profile.write_text(f"PATH=$PATH:{guest.root}/corpus/bin\n")
    (client,) = processes("rclone")
    os.kill(client, signal.SIGSTOP)
    for _ in range(3):
        assert node.states(timeout=6) == {"/corpus": "hung"}
    eventually(lambda: len(processes("stat") + processes("flock")) <= 1)
    os.kill(client, signal.SIGCONT)
    assert node.states() == {"/corpus": "ok"}
