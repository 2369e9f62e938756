"""Each health fault of the sandbox, as the probe reads it and as it is judged."""

import asyncio
from typing import get_args

import pytest

from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.model.nodes import Node
from fleet_provider.planning.nodes.checks import signal_findings
from fleet_provider.planning.nodes.health import health_of
from fleet_provider.planning.nodes.peers import peer_findings
from fleet_sandbox.guests.health import FaultKind
from tests.support.hosts import run

# What each fault, on GPU or port 1, adds to the findings of a sound host.
FOUND = {
    "ecc-errors": ("ECC", "failure", "2 uncorrectable memory errors on GPU 1"),
    "ecc-off": ("ECC", "not checked", "ECC is turned off on GPU 1"),
    "sram-threshold": ("ECC", "failure", "SRAM errors"),
    "remap-pending": ("Memory repair", "failure", "waits for a reset"),
    "remap-failure": ("Memory repair", "failure", "could not be remapped"),
    "retired-pages": ("Memory repair", "failure", "64 pages"),
    "needs-reset": ("Recovery action", "failure", '"Reset" on GPU 1'),
    "slowdown": ("Slowdown", "warning", "heat"),
    "low-clock": ("Peers", "warning", "1410 MHz, against 1980"),
    "narrow-pcie": ("PCIe", "warning", "4 of 16 lanes"),
    "corrupt-inforom": ("infoROM", "warning", "corrupt on GPU 1"),
    "xid": ("Xids", "failure", "Xid 79 on GPU 1 (GPU has fallen off the bus)"),
    "nvlink-down": ("NVLink", "failure", "17 of 18 NVLinks are up on GPU 1"),
    "nvlink-errors": ("NVLink", "warning", "Replay Errors: 7, CRC Errors: 280"),
    "fabric-error": ("Fabric", "failure", "Insufficient Resources"),
    "fabric-manager-stopped": ("Fabric manager", "failure", "not running"),
    "kernel-log-denied": ("Xids", "not checked", "could not read"),
    "port-down": ("RDMA ports", "failure", "mlx5_1:1 has lost its link"),
    "port-flapping": ("RDMA ports", "warning", "9 times"),
    "port-uncabled": ("Peers", "warning", "400 Gb/s in all, against 800"),
    "disk-full": ("Disk", "failure", "is full"),
    "inodes-full": ("Disk", "failure", "has run out of inodes"),
    "clock-skew": ("Peers", "warning", "ahead of its peers"),
}
OTHERS = ("lost-gpu", "driver-mismatch", "old-driver")
NEW = Node(0, "ssh", "a", 22)


def look(sandbox, *names):
    logins = [
        Endpoint(sandbox.rack[name].public_ip, sandbox.guests.port, "ml", str(sandbox.identity_file))
        for name in names
    ]
    return run(lambda hosts: asyncio.gather(*map(hosts.look, logins)))


def problems(findings):
    return [(found.check, found.verdict, found.detail) for found in findings if found.verdict != "ok"]


def test_each_fault_is_found_and_can_be_taken_away(start_sandbox):
    assert {*FOUND, *OTHERS} == set(get_args(FaultKind))
    sandbox = start_sandbox({"rack": {"hosts": ["a"], "infiniband_ports": 2}})
    host, (sound,) = sandbox.rack["a"], look(sandbox, "a")
    assert {found.check: found.verdict for found in signal_findings(sound)} == dict.fromkeys(
        {check for check, _, _ in FOUND.values()} - {"Peers", "infoROM"}, "ok"
    )

    for kind, (check, verdict, words) in FOUND.items():
        host.add_health_fault(kind, 1, 79 if kind == "xid" else None)
        (probe,) = look(sandbox, "a")
        host.clear_health_fault(kind)

        own = signal_findings(probe)
        found = own + tuple(peer_findings({0: probe, 1: sound}).get(0, ()) if check == "Peers" else ())
        assert [(*problem[:2], words in problem[2]) for problem in problems(found)] == [
            (check, verdict, True)
        ], kind
        assert all(finding.remedy for finding in found if finding.verdict != "ok")
        assert ("signals" in health_of(NEW, probe).faults) == (verdict == "failure"), kind

    assert problems(signal_findings(*look(sandbox, "a"))) == []


def test_an_old_driver_loses_only_the_fields_that_it_lacks(sandbox):
    for kind in ("old-driver", "ecc-errors", "remap-pending", "slowdown"):
        sandbox.rack["gpu1"].add_health_fault(kind, 2)
    old, new = look(sandbox, "gpu1", "gpu2")
    assert {problem[:2] for problem in problems(signal_findings(old))} == {
        ("ECC", "failure"),
        ("ECC", "not checked"),
        ("Memory repair", "failure"),
        ("Slowdown", "warning"),
        ("Recovery action", "not checked"),
        ("Fabric", "not checked"),
    }
    assert problems(peer_findings({0: old, 1: new})[0]) == [
        ("Peers", "warning", "its driver is 470.256.02, against 570.172.08 on its peers")
    ]


def test_a_driver_that_does_not_load_degrades_a_host_that_never_showed_a_card(sandbox):
    sandbox.rack["gpu1"].add_health_fault("driver-mismatch")
    health = health_of(NEW, *look(sandbox, "gpu1"))
    assert health.status == "degraded" and "Driver/library version mismatch" in health.reason


def test_the_xid_of_a_lost_card_is_a_failure_and_the_others_are_still_checked(sandbox):
    for fault in (("lost-gpu", 2), ("xid", 2, 79), ("ecc-errors", 4)):
        sandbox.rack["gpu1"].add_health_fault(*fault)
    found = problems(signal_findings(*look(sandbox, "gpu1")))
    assert [problem[:2] for problem in found] == [("ECC", "failure"), ("Xids", "failure")]


def test_a_reboot_ends_the_faults_of_that_boot_only(sandbox):
    host = sandbox.rack["gpu1"]
    host.add_health_fault("xid", code=48)
    host.add_health_fault("remap-failure")
    host.reboot()
    host.wait_until_booted()
    assert [check for check, _, _ in problems(signal_findings(*look(sandbox, "gpu1")))] == ["Memory repair"]


@pytest.mark.parametrize(
    ("rack", "checks"),
    [
        (
            {"gpu_name": "GeForce RTX 4090", "gpu_count": 2},
            {"Recovery action", "Slowdown", "PCIe", "Xids", "Disk"},
        ),
        ({"gpu_count": 0}, {"Disk"}),
    ],
)
def test_what_a_host_does_not_have_is_not_mentioned(start_sandbox, rack, checks):
    sandbox = start_sandbox({"rack": {"hosts": ["a"], **rack}})
    sandbox.rack["a"].add_health_fault("port-uncabled")
    found = signal_findings(*look(sandbox, "a"))
    assert {finding.check: finding.verdict for finding in found} == dict.fromkeys(checks, "ok")
    with pytest.raises(ValueError, match=r"needs NVLink|There is no GPU 0"):
        sandbox.rack["a"].add_health_fault("nvlink-down")
