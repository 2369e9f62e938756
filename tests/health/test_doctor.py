"""`doctor`, and what a failed check does to jobs, launches, shrinking and a destroy."""

import pytest

from fleet_provider.actions.doctor import FleetHealth, HealthReport, NodeHealth
from fleet_provider.cli.views.doctor import print_fleets
from fleet_provider.model.findings import Finding
from fleet_provider.model.nodes import Node
from tests.operating.helpers import NOT_READY, deployed, invoke
from tests.support.commands import share
from tests.support.deployment import Deployment


@pytest.fixture(autouse=True)
def _outside_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_damaged_card_takes_no_job_and_is_found_and_cordoned(sandbox, tmp_path):
    lab = deployed("lab", placement="cluster", ssh_config={"hosts": ["gpu1", "gpu2", "gpu3", "gpu4"]})
    source = "--from", share(tmp_path / "f.json", lab)
    sandbox.rack["gpu2"].add_health_fault("slowdown")
    assert "warning      Slowdown, node 1 (gpu2): heat" in invoke("doctor", *source).stdout

    for name in ("gpu1", "gpu3"):
        sandbox.rack[name].add_health_fault("ecc-errors", 3)
    sandbox.rack["gpu4"].go_down()
    why = "ECC found 2 uncorrectable memory errors on GPU 3"
    assert f"Nodes 0, 2 are degraded: {why}" in invoke("status", *source, code=NOT_READY).stdout
    assert "on gpu2" in invoke("run", *source, "--", "echo on $(hostname)").stdout
    assert "2 degraded" in invoke("select", "--nodes", 2, *source, code=1).stderr

    invoke("cordon", "lab:2", "--reason", "bad fan", *source)
    invoke("cordon", "lab:2", *source)
    report = invoke("doctor", "lab", "--cordon", "--json", *source, code=NOT_READY).json
    nodes = report["fleets"][0]["nodes"]
    assert [node["cordon"] and node["cordon"]["reason"] for node in nodes] == [
        f"doctor: {why}",
        None,
        "bad fan",
        None,
    ]
    assert [node["newly_cordoned"] for node in nodes] == [True, False, False, False]
    assert "does not answer" in nodes[3]["cordon_error"]
    assert report["computer"] and not report["healthy"]

    sandbox.rack["gpu4"].come_back()
    lab.destroy()
    assert lab.outputs is None


def test_a_failed_check_ends_no_machine_but_is_the_first_to_go_in_a_shrink(sandbox):
    damaged = []

    def damage_the_first(call, moment):
        if call.action == "login" and not damaged:
            damaged.append(sandbox.guests[sandbox.aws.instances()[0].id])
            damaged[0].add_health_fault("remap-failure")

    train = Deployment()
    fields = {"backends": ["aws"], "resources": {"gpu": "L4"}, "updates": "extended", "setup": "true"}
    with sandbox.faults.watch(damage_the_first):
        train.up(nodes=2, **fields)
    assert "is degraded: a damaged row" in str(train.log)
    train.refresh()
    train.up(nodes=2, **fields)
    assert (train.statuses, damaged[0].destroyed) == (["degraded", "idle"], False)

    train.up(nodes=1, **fields)
    assert ([node.num for node in train.record.nodes], damaged[0].destroyed) == ([1], True)

    sandbox.guests[train.record.nodes[0].instance_id].add_health_fault("disk-full")
    train.destroy()
    assert sandbox.leftovers() == []


def test_outside_a_project_it_reports_on_this_computer_alone(sandbox):
    shown = invoke("doctor").stdout
    assert shown.startswith("This computer\n") and "no node was checked" in shown


def test_the_report_on_64_nodes_stays_short(capsys):
    def health(num):
        findings = [Finding("Xids", "not checked", "no rights", "Ask."), Finding("Disk", "ok")]
        findings += [
            Finding("ECC", "failure", f"{num} errors", "Reboot.") if num >= 20 else Finding("ECC", "ok")
        ]
        return NodeHealth(f"lab-{num}", Node(num, "ssh", "a", 22, host=f"gpu{num}"), tuple(findings), None)

    print_fleets(HealthReport((FleetHealth("dev", "lab", tuple(map(health, range(64)))),)))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.strip().splitlines()]
    assert lines[:2] == ["lab (dev): 44 of 64 nodes FAILED", "FAILURE ECC, node 20 (gpu20): 20 errors"]
    assert lines[9:] == [
        "FAILURE ECC, nodes 28-63: --json has the details",
        "Reboot.",
        "not checked Xids, nodes 0-63: no rights",
        "Ask.",
        "ok Every node: Disk",
        "ok 20 nodes: ECC",
    ]
