import json
import os
import signal
import subprocess

import pytest

from fleet_provider.planning.nodes.health import span
from tests.operating.helpers import BLOCK, NOT_READY, deployed, invoke, lab_file, rows
from tests.support.commands import PULUMI_FLEET, json_of, pulumi_fleet, share
from tests.support.sshd import public_line
from tests.support.stack import Stack

RACK = {"hosts": ["gpu1", "gpu2", "gpu3", "gpu4"]}


def test_each_node_is_shown_with_its_state_and_the_reason(sandbox, tmp_path):
    file = share(tmp_path / "f.json", deployed("lab", ssh_config=RACK, blocks=4))
    pid = sandbox.rack["gpu2"].start_gpu_process("[bold]train.py", gpu=3, memory_mib=30_000)
    assert invoke("status", "--from", file).stdout.startswith("lab (dev): ready\n")

    sandbox.rack["gpu3"].lose_gpu(7)
    sandbox.rack["gpu4"].go_down()
    shown = pulumi_fleet("status", "--from", file, code=NOT_READY).stdout

    assert shown.startswith("lab (dev): NOT READY: 1 degraded, 1 unreachable\n")
    assert rows(shown)[2:6] == [
        ["0", "gpu1", "idle", "8", "H100", "0/4"],
        ["1", "gpu2", "busy", "8", "H100", "1/4"],
        ["2", "gpu3", "degraded", "8", "H100", "0/4"],
        ["3", "gpu4", "unreachable", "8", "H100", "?/4"],
    ]
    assert f"Node 1 is busy: [bold]train.py (pid {pid})" in shown
    assert "Node 2 is degraded: it shows 7 of 8 GPUs" in shown
    assert "Node 3 is unreachable: Cannot reach gpu4" in shown


def test_a_cordoned_host_is_named_and_is_neither_ready_nor_free(sandbox, tmp_path):
    file = share(tmp_path / "f.json", deployed("lab", ssh_config={"hosts": ["gpu1", "gpu2"]}))
    marked = invoke("cordon", "lab:1", "--reason", "bad fan", "--json", "--from", file).json
    assert (marked["name"], marked["cordon"]["reason"]) == ("lab-1", "bad fan")

    shown = invoke("status", "--from", file, code=NOT_READY).stdout

    assert "NOT READY: 1 cordoned" in shown and ": bad fan" in shown
    assert rows(invoke("gpus", "--from", file).stdout)[1] == ["H100", "lab", "16", "8", "0", "8"]
    assert invoke("uncordon", "lab:1", "--json", "--from", file).json["cordon"] is None


def test_cached_asks_nobody_and_a_live_look_writes_nothing(sandbox, tmp_path):
    fleets = deployed("lab", ssh_config={"hosts": ["gpu1"]}), deployed("train", backends=["aws"], nodes=1)
    file = share(tmp_path / "f.json", *fleets)
    before = len(sandbox.faults.calls)

    cached = invoke("status", "--cached", "--json", "--from", file).json
    assert len(sandbox.faults.calls) == before
    assert [fleet["instances"][0]["reachable"] for fleet in cached["fleets"]] == [None, None]

    live = invoke("status", "--json", "--from", file).json
    assert [fleet["instances"][0]["reachable"] for fleet in live["fleets"]] == [True, True]
    assert not [call for call in sandbox.faults.calls[before:] if call.mutating]


def test_a_cloud_fleet_shows_its_price_and_the_time_left(start_sandbox, tmp_path):
    start_sandbox(
        {"aws": {"reservations": [{"id": BLOCK, "kind": "capacity-block", "count": 1, "end": "5h"}]}}
    )
    block = deployed("block", nodes=1, reservation=BLOCK)
    small = deployed(
        "small", backends=["aws"], nodes=2, instance_types=["g6.xlarge"], prices={"g6.xlarge": 4}
    )
    shown = invoke("status", "--from", share(tmp_path / "f.json", block, small)).stdout

    assert rows(shown)[2][-2:] == ["p5.48xlarge", "reserved"]
    # The cloud takes the machines back half an hour before the block ends.
    assert f"Reservation {BLOCK}: 4h 2" in shown
    assert "g6.xlarge     $4.00" in shown
    assert "cost $8.00 an hour" in shown


def test_a_cloud_fleet_is_ready_with_its_minimum_but_not_with_a_stopped_node(sandbox, tmp_path):
    train = deployed("train", backends=["aws"], nodes={"min": 1, "target": 2, "max": 2})
    file = share(tmp_path / "f.json", train)
    first, second = (node["instance_id"] for node in train.instances)

    sandbox.aws.terminate_instance(second)
    invoke("status", "--from", file)
    sandbox.aws.stop_instance(first)
    shown = invoke("status", "--from", file, code=NOT_READY).stdout
    assert "NOT READY: 1 missing, 1 stopped" in shown
    assert (rows(shown)[2][:5], "Node 0" in shown) == (["0", "-", "stopped", "-", "-"], False)
    assert "It is stopped" in invoke("ssh", "train", "--from", file, code=255).stderr


def test_without_cloud_credentials_it_goes_by_the_saved_addresses(sandbox, tmp_path):
    file = share(tmp_path / "f.json", deployed("train", backends=["aws"], nodes=1))
    secrets = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    without = {name: value for name, value in os.environ.items() if name not in secrets}

    done = pulumi_fleet("status", "--json", "--from", file, env=without)

    assert "Could not ask the cloud about train" in done.stderr
    (fleet,) = json.loads(done.stdout)["fleets"]
    assert fleet["cloud_error"] and fleet["instances"][0]["reachable"]


def test_a_fleet_that_nobody_could_see_is_not_ready(sandbox, tmp_path):
    file = share(tmp_path / "f.json", deployed("train", backends=["aws"], nodes=1, readiness="cloud"))
    assert rows(invoke("status", "--from", file).stdout)[2][2] == "running"
    sandbox.faults.add(service="aws", effect="deny")
    assert "neither the cloud nor a node" in invoke("status", "--from", file, code=NOT_READY).stdout


def test_a_frozen_host_hides_nothing_of_the_others(rack):
    a, b = rack.add("a"), rack.add("b")
    file = lab_file(rack, a, b)
    file.write_text(file.read_text().replace('"connect": 5.0', '"connect": 3.0'))
    a.send_signal(signal.SIGSTOP)

    frozen, well = json_of("status", "--from", file, code=NOT_READY)["fleets"][0]["instances"]

    assert (frozen["reachable"], well["reachable"]) == (False, True)
    assert "no answer in 3 s" in frozen["reason"]


def test_a_teammate_logs_in_with_their_own_user_and_key(rack, tmp_path):
    host, key = rack.add("a"), rack.new_key("theirs")
    owners = {"identity_file": str(rack.identity_file), "user": host.user, "port": host.port}
    lab = deployed("lab", ssh_config={**owners, "hosts": [host.hostname]})
    file = share(tmp_path / "f.json", lab, private_keys=False)
    file.write_text(saved := file.read_text().replace(f'"user": "{host.user}"', '"user": "owner"'))
    rack.identity_file.unlink()
    host.authorize(public_line(key))

    assert "as owner" in invoke("status", "--from", file, "--identity-file", key, code=NOT_READY).stdout
    invoke("status", "--from", file, "--identity-file", key, "--user", host.user)
    assert file.read_text() == saved


def test_watch_follows_a_change_and_ends_on_ctrl_c(sandbox, tmp_path):
    file = share(tmp_path / "f.json", deployed("lab", ssh_config={"hosts": ["gpu1"]}))
    command = [PULUMI_FLEET, "status", "--watch", "--interval=1", "--json", "--from", file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watcher:
        try:
            assert json.loads(watcher.stdout.readline())["ready"]
            sandbox.rack["gpu1"].go_down()
            while json.loads(watcher.stdout.readline())["ready"]:
                pass
        finally:
            watcher.send_signal(signal.SIGINT)
        assert (watcher.wait(), watcher.stderr.read()) == (NOT_READY, "")


def test_stacks_are_read_through_pulumi_and_a_damaged_fleet_hides_no_other(stack, tmp_path):
    stack.declare(lab={"ssh_config": {"hosts": ["gpu1"]}}, old={"ssh_config": {"hosts": ["gpu2"]}})
    stack.up()
    Stack(stack.directory, "empty")
    here = {"cwd": stack.directory}

    assert "There are no fleets here" in pulumi_fleet("status", code=NOT_READY, **here).stdout
    (found,) = json_of("status", "dev/lab", "--all-stacks", **here)["fleets"]
    assert found["name"].startswith("lab-") and found["ready"]

    state = stack.export("--stack=dev")
    next(saved for saved in state["deployment"]["resources"] if saved["urn"].endswith("::old"))[
        "outputs"
    ].pop("record")
    (tmp_path / "state.json").write_text(json.dumps(state))
    stack.pulumi("stack", "import", "--stack=dev", f"--file={tmp_path / 'state.json'}")
    partial = json_of("status", "--stack=dev", code=NOT_READY, **here)
    assert ([fleet["ready"] for fleet in partial["fleets"]], list(partial["unread"])) == ([True], ["dev/old"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["status", "--cached", "--check-network"], "does not go with"),
        (["status", "--interval=5"], "needs --watch"),
        (["status", "--stack=a", "--all-stacks"], "only one of"),
        (["status", "--user=-oProxyCommand=x"], "must be a login name"),
        (["gpus", "--identity-file=absent"], "absent does not exist"),
        (["gpus", "--model=H100:8"], "--count 8"),
        (["exec", "lab:x", "--", "true"], "not FLEET or FLEET:NUM"),
    ],
)
def test_options_that_cannot_work_are_refused(arguments, words):
    assert words in invoke(*arguments, code=1).stderr


@pytest.mark.parametrize(
    ("seconds", "text"), [(-5, "0m"), (3599, "59m"), (3600, "1h 0m"), (86400 * 2 + 7199, "2d 1h")]
)
def test_time_left_is_rounded_down(seconds, text):
    assert span(seconds) == text
