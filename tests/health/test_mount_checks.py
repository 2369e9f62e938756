"""What a node's mounts mean for its health, for `doctor` and for `run`."""

import pytest

from fleet_provider.hosts.probe.mounts import read_mounts
from fleet_provider.model.probe_result import Inventory, MountStatus, ProbeResult
from fleet_provider.planning.nodes.mount_checks import mount_fault, mount_findings
from tests.operating.helpers import NOT_READY, deployed, invoke
from tests.support.commands import share

ANSWERED = {"m": ["blocks 4096 100 25"], "m.exit": ["0"]}


def probe_with(*mounts):
    return ProbeResult(Inventory(None, None, None), mounts=mounts)


@pytest.mark.parametrize(
    "kind, lines, expected",
    [
        ("nfs", ANSWERED, MountStatus("/my data", "ok", 409_600, 307_200)),
        ("nfs", {}, MountStatus("/my data", "hung")),
        ("nfs", {"m.exit": ["137"]}, MountStatus("/my data", "hung")),
        ("nfs", {"m.missing": ["no\033 route"]}, MountStatus("/my data", "missing", detail="no? route")),
        ("bucket", ANSWERED, MountStatus("/my data", "ok")),
        ("bucket", ANSWERED | {"m-uploads": ["sudo: a password is required"]}, MountStatus("/my data", "ok")),
        ("bucket", ANSWERED | {"m-uploads": ["unsent 2"]}, MountStatus("/my data", "ok", unsent_files=2)),
        ("bucket", {"m-uploads": ["unsent 2"]}, MountStatus("/my data", "hung", unsent_files=2)),
    ],
)
def test_a_mount_is_sound_only_if_it_answered(kind, lines, expected):
    assert read_mounts({"mount": [f"m {kind} /my data", "cut"], **lines}) == (expected,)


def test_only_the_fleets_own_mounts_are_judged_and_one_that_the_node_never_got_is_missing():
    probe = probe_with(MountStatus("/left-by-another", "hung"), MountStatus("/data", "ok", 100, 99))
    assert mount_fault(probe, ["/data"]) == ""
    assert mount_fault(probe, ["/data", "/new"]) == "its mount /new is missing (it was never made)"
    assert mount_fault(probe, None) == "its mount /left-by-another does not answer"
    assert [(each.verdict, each.detail) for each in mount_findings(probe, ["/data"])] == [
        ("warning", "its mount /data is 99% full")
    ]
    assert mount_findings(probe, []) == []


def test_a_node_that_has_lost_a_mount_takes_no_job(sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lab = deployed(
        "lab", ssh_config={"hosts": ["gpu1", "gpu2"]}, mounts={"/shared": "nfs://files.lab/export"}
    )
    source = "--from", share(tmp_path / "f.json", lab)
    sandbox.rack["gpu1"].add_mount_fault("lost", "/shared")
    assert (
        "Node 0 is degraded: its mount /shared is missing" in invoke("status", *source, code=NOT_READY).stdout
    )
    assert "Mounts, node 0 (gpu1): its mount /shared" in invoke("doctor", *source, code=NOT_READY).stdout
    invoke("run", *source, "--", 'hostname >"$PULUMI_FLEET_SYSROOT/shared/where"')
    assert (sandbox.rack["gpu1"].storage.share("files.lab:/export") / "where").read_text() == "gpu2\n"
