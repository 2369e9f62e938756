"""Each command as a process."""

import csv
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from fleet_provider.lifecycle.store import journal
from fleet_provider.planning.journal.entry_builder import EntryBuilder, changes
from tests.power.test_history import fleet
from tests.support.deployment import QUICK


@pytest.fixture(autouse=True)
def narrow_terminal(sandbox, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_a_fleet_is_stopped_started_rebooted_and_shrunk_and_its_history_outlives_it(sandbox, stack):
    def run(*arguments, fails=False, answer=""):
        done = stack.command(*arguments, input=answer)
        assert (bool(done.returncode), "Traceback" in done.stderr) == (fails, False), done.stderr
        return done

    def states():
        return [instance.state for instance in sandbox.aws.instances()]

    types = {"backends": ["aws"], "instance_types": ["g6.xlarge"], "prices": {"g6.xlarge": 3600}}
    stack.declare(train={"name": "train", "nodes": 2, "timeouts": QUICK, **types})
    stack.up()
    assert "local SSDs of train-0, train-1 will be erased" in run("stop", "train", fails=True).stderr
    assert states() == ["running"] * 2
    assert "stopped" in run("stop", "train:1", answer="y\n").stdout
    started = json.loads(run("start", "train", "--json").stdout)["nodes"]
    assert [(node["state"], node["changed"]) for node in started] == [("running", False), ("running", True)]
    assert started[1]["hostname"] == sandbox.aws.instances()[1].public_ip
    sandbox.aws.instances()[0].guest.start_gpu_process()
    assert "rebooted" in run("reboot", "train:0", "--force").stdout
    assert "short of nodes" in run("remove", "train:1", "--yes").stderr
    assert states() == ["running"]

    sandbox.aws.stop_instance(sandbox.aws.instances()[0].id)
    (spent,) = json.loads(run("cost", "--json").stdout)["fleets"]
    assert spent["compute"] == pytest.approx(spent["hours"] * 3600, abs=0.5)
    assert spent["compute"] > 0
    stack.destroy()
    lines = run("events", "train").stdout.splitlines()
    told = [line.split()[2:4] for line in lines[1:]]
    assert [event.rstrip(":") for what, event in told if what == "train:0"] == [
        "started",
        "rebooted",
        "stopped",
        "ended",
    ]
    assert ["train", "deleted"] in told
    assert max(map(len, lines)) <= 80


def test_cost_reads_a_shared_journal_and_its_csv_holds_no_formula(tmp_path):
    def cost(*options):
        command = [Path(sys.executable).with_name("pulumi-fleet"), "cost", "--all-projects", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    start = datetime.now(UTC) - timedelta(hours=15)
    tags = {"team": "=cmd|' /C calc'!A0", "note": "[red]a;+1\n@b"}
    stopped = fleet(tags=tags, started_at=start, status="stopped", stopped_at=start + timedelta(hours=1))
    journal.write(lambda _: changes("create", None, stopped, None, EntryBuilder(start, "me")))
    table = cost("--days", "1")
    assert ["train", "2.0", "$8.00", "$2.40"] in [line.split() for line in table.splitlines()]
    assert ("Estimate" in table, "[red]" in table, max(map(len, table.splitlines())) <= 80) == (True,) * 3
    (row,) = csv.DictReader(cost("--csv").splitlines())
    assert (row["estimated_compute_usd"], row["tag:team"][:2], row["tag:note"]) == (
        "8.0",
        "'=",
        "[red]a;'+1 @b",
    )
