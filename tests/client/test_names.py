"""Names of nodes and hosts, `--cwd`, and the variables that stand in for `--stack` and `--from`."""

import asyncio
from dataclasses import replace

import pytest
import typer

from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.main import app
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.planning.nodes.names import nodes_named
from tests.operating.helpers import amend_nodes, deployed, invoke
from tests.support.commands import share


@pytest.fixture
def lab(sandbox):
    return deployed("lab", ssh_config={"hosts": ["gpu1", "gpu2"]})


def found(file, target):
    fleet, num = asyncio.run(FleetSource(from_file=file).find(target, Silent()))
    return fleet.record.name, num


def test_a_node_goes_by_its_number_its_name_and_its_hosts(lab, tmp_path):
    file = share(tmp_path / "f.json", lab)
    for target in (
        "lab:1",
        "dev/lab:1",
        "lab-1",
        "dev/lab-1",
        "gpu2",
        "GPU2",
        lab.instances[1]["internal_ip"],
    ):
        assert found(file, target) == ("lab", 1), target
    assert found(file, "lab") == ("lab", None)
    for target, problem in {
        "gpu9": "no fleet named gpu9, nor a node or a host. The fleets here: lab.",
        "": "no fleet named",
        "lab:one": "is not FLEET or FLEET:NUM",
    }.items():
        with pytest.raises(FleetError, match=problem):
            found(file, target)
    assert (
        "lab has no node 7. Its nodes: 0, 1."
        in invoke("exec", "lab-7", "true", "--from", file, code=1).stderr
    )
    assert invoke("cordon", "gpu2", "--from", file).stdout == "lab-1 is cordoned.\n"
    events = invoke("events", "gpu2", "--json", "--from", file).json
    assert ("cordoned", 1) in [(event["event"], event["node"]) for event in events]
    assert {event["node"] for event in events} == {1}


def test_a_name_that_fits_two_nodes_picks_neither(lab, tmp_path):
    first, second = lab.record.nodes
    assert nodes_named(replace(lab.record, nodes=(replace(first, host="lab-1"), second)), "lab-1") == [0, 1]
    on_ports = (replace(node, host=f"gw:{node.num + 1}", hostname="gw") for node in (first, second))
    behind_one_address = replace(lab.record, nodes=tuple(on_ports))
    assert [nodes_named(behind_one_address, name) for name in ("gw", "gw:2")] == [[0, 1], [1]]
    file = share(tmp_path / "f.json", lab, deployed("lab", "prod", ssh_config={"hosts": ["gpu3"]}))
    with pytest.raises(FleetError, match=r"several nodes. Give one of: dev/lab:0, prod/lab:0"):
        found(file, "lab-0")


def test_a_cloud_nodes_address_means_the_machine_that_has_it_now(sandbox, tmp_path):
    train = deployed("train", backends=["aws"], nodes=2)
    second = train.instances[1]
    amend_nodes(train, hostname="127.0.0.9")
    file = share(tmp_path / "f.json", train)
    assert found(file, second["instance_id"]) == ("train", 1)
    assert "no fleet named 127.0.0.9" in invoke("remove", "127.0.0.9", "-y", "--from", file, code=1).stderr
    assert "Name one node" in invoke("remove", "train", "-y", "--from", file, code=1).stderr
    stopped = invoke("stop", second["hostname"], "-y", "--json", "--from", file).json["nodes"]
    assert [(node["name"], node["state"]) for node in stopped] == [("train-1", "stopped")]


def test_every_command_takes_cwd():
    def lacking(command, name):
        if not hasattr(command, "list_commands"):
            return [] if any("--cwd" in parameter.opts for parameter in command.params) else [name]
        context = typer.Context(command)
        names = command.list_commands(context)
        return [one for name in names for one in lacking(command.get_command(context, name), name)]

    assert lacking(typer.main.get_command(app), "") == []


def test_paths_start_at_cwd_and_an_option_wins_over_a_variable(lab, tmp_path, monkeypatch):
    def names(*words):
        monkeypatch.chdir(tmp_path)
        return [fleet["name"] for fleet in invoke(*words, "--cached", "--json").json["fleets"]]

    monkeypatch.setenv("PWD", str(tmp_path))
    (tmp_path / "team").mkdir()
    share(tmp_path / "team/f.json", lab)
    assert names("status", "--from", "f.json", "--cwd", "team") == ["lab"]
    assert names("-C", "team", "status", "--from", "f.json") == ["lab"]
    assert "--cwd nowhere: No such file" in invoke("status", "-C", "nowhere", code=1).stderr
    monkeypatch.setenv("PULUMI_FLEET_FROM", "team/f.json")
    monkeypatch.setenv("PULUMI_FLEET_STACK", "")
    assert names("status") == ["lab"]
    with monkeypatch.context() as at_home:
        at_home.setenv("HOME", str(tmp_path))
        at_home.setenv("PULUMI_FLEET_FROM", "~/team/f.json")
        assert names("status") == ["lab"]
    assert invoke("events", "--json").json == invoke("events", "--json", "--all-projects").json != []
    monkeypatch.setenv("PULUMI_FLEET_STACK", "other")
    assert "Both PULUMI_FLEET_STACK and PULUMI_FLEET_FROM" in invoke("status", code=1).stderr
    monkeypatch.setenv("PULUMI_FLEET_FROM", "missing.json")
    assert names("status", "--from", "team/f.json") == ["lab"]
