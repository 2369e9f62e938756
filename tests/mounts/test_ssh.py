"""Mounts on SSH hosts. These are the sandbox's rack, whose `mount` and `sudo` are stand-ins."""

import asyncio

import pytest

from fleet_provider.lifecycle.ssh.release import examine, release
from fleet_provider.lifecycle.ssh_access import endpoints
from fleet_provider.spec import load_spec
from tests.lifecycle.cloud.seen import refusal
from tests.mounts.sites import PATIENT
from tests.support.deployment import Deployment
from tests.support.node_mounts import MountedNode

SHARE, OTHER = "nfs://files.lab/export", "nfs://files.lab/other"


def lab(*hosts, **fields):
    return {"ssh_config": {"hosts": list(hosts)}, "mounts": {"/shared": SHARE}, "timeouts": PATIENT} | fields


def mounted(sandbox, path="/shared"):
    return [name for name, host in sandbox.rack.items() if host.storage.is_mounted(path)]


@pytest.fixture
def fleet():
    return Deployment("lab")


def test_hosts_get_the_mounts_when_they_join_and_lose_them_when_they_leave(sandbox, fleet):
    (sandbox.rack["gpu1"].storage.share("files.lab:/export") / "file").write_text("kept")
    fleet.up(**lab("gpu1", "gpu2"))
    assert (sandbox.rack["gpu2"].storage.folder("/shared") / "file").read_text() == "kept"
    sandbox.rack["gpu2"].storage.add_fault("lost", "/shared")
    fleet.refresh()
    assert fleet.statuses == ["idle", "degraded"]
    assert fleet.up(**lab("gpu2", "gpu3")) == "update"
    assert (mounted(sandbox), fleet.statuses) == (["gpu2", "gpu3"], ["idle", "idle"])
    fleet.destroy()
    assert (mounted(sandbox), sandbox.leftovers()) == ([], [])
    assert not any(host.storage.folder("/etc/pulumi-fleet").exists() for host in sandbox.rack.values())
    assert (sandbox.rack["gpu1"].storage.share("files.lab:/export") / "file").exists()


def test_a_preview_names_a_lack_of_sudo_and_the_files_that_a_mount_would_hide(sandbox, fleet):
    sandbox.rack["gpu1"].refuse_sudo()
    (folder := sandbox.rack["gpu2"].storage.folder("/shared")).mkdir()
    (folder / "thesis.tex").touch()
    error = refusal(fleet.preview, **lab("gpu1", "gpu2"))
    assert "gpu1, mounts need sudo" in error
    assert "thesis.tex" in error


def test_a_create_mounts_on_all_hosts_or_on_none(sandbox, fleet):
    sandbox.rack["gpu2"].storage.refuse_share("files.lab:/export", "access denied by server")
    assert "access denied by server" in refusal(fleet.up, **lab("gpu1", "gpu2"))
    assert (mounted(sandbox), sandbox.leftovers()) == ([], [])
    assert not any(host.storage.folder("/etc/pulumi-fleet").exists() for host in sandbox.rack.values())


def test_a_change_holds_for_all_hosts_or_none_and_reaches_a_silent_one_later(sandbox, fleet):
    fields, change = lab("gpu1", "gpu2", updates="extended"), {"mounts": {"/other": OTHER}}
    fleet.up(**fields)
    sandbox.rack["gpu2"].storage.refuse_share("files.lab:/other", "no such export")
    assert "no such export" in refusal(fleet.up, **fields | change)
    assert (mounted(sandbox), mounted(sandbox, "/other")) == (["gpu1", "gpu2"], [])

    sandbox.rack["gpu2"].go_down()
    fleet.up(**fields | {"mounts": {}})
    sandbox.rack["gpu2"].come_back()
    fleet.refresh()
    assert fleet.up(**fields | {"mounts": {}}) == "update"
    assert (mounted(sandbox), fleet.up(**fields | {"mounts": {}})) == ([], "none")


def test_an_adoption_keeps_the_mounts_and_a_destroy_then_removes_them(sandbox, fleet):
    fleet.up(**lab("gpu1", name="lab"))
    fleet.outputs = None
    assert "has the mount /shared" in refusal(fleet.up, **lab("gpu1", name="lab", adopt=True, mounts={}))
    fleet.up(**lab("gpu1", name="lab", adopt=True))
    assert mounted(sandbox) == ["gpu1"]
    fleet.destroy()
    assert mounted(sandbox) == []


def test_a_busy_mount_keeps_every_host_in_the_fleet(sandbox, fleet):
    fleet.up(**lab("gpu1", "gpu2"))
    node = MountedNode(endpoints(fleet.record)[1])
    pid = node.run('cd "$PULUMI_FLEET_SYSROOT/shared" && { sleep 600 >/dev/null 2>&1 </dev/null & echo $!; }')
    assert f"in use by sleep (pid {pid} " in refusal(fleet.destroy)
    fleet.refresh()
    assert (mounted(sandbox), fleet.statuses) == (["gpu1", "gpu2"], ["idle", "idle"])


def test_release_unmounts_what_a_lost_fleet_had(sandbox, fleet):
    fleet.up(**lab("gpu1"))
    spec = load_spec(lab("gpu1", mounts={}))
    asyncio.run(release(spec, asyncio.run(examine(spec, fleet.log)), force=False))
    assert (mounted(sandbox), sandbox.leftovers()) == ([], [])


def test_job_dir_is_made_on_a_mount_and_one_that_cannot_be_written_to_draws_a_warning(sandbox, fleet):
    sandbox.rack["gpu2"].storage.folder("/lab").touch()
    fleet.preview(**lab("gpu1", "gpu2", job_dir="/lab/it's/jobs"))
    assert "On gpu2, the login cannot write to /lab/it's/jobs" in str(fleet.log)

    fields, share = lab("gpu1", updates="extended"), sandbox.rack["gpu1"].storage.share("files.lab:/export")
    fleet.up(**fields, job_dir="/shared/team/jobs")
    assert (share / "team/jobs").stat().st_mode & 0o7777 == 0o1777
    (share / "team/own").mkdir(mode=0o700)
    fleet.up(**fields, job_dir="/shared/team/own")
    assert (share / "team/own").stat().st_mode & 0o7777 == 0o700
    assert "cannot write to /shared" not in str(fleet.log)
    (share / "file").touch()
    assert fleet.up(**fields, job_dir="/shared/file/jobs") == "update"
    assert "On gpu1, the login cannot write to /shared/file/jobs" in str(fleet.log)
