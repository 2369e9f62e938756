"""`pulumi-fleet sandbox` and `sandbox-control`, as processes."""

import json
import os
import signal
import subprocess
from pathlib import Path
from urllib.request import Request, urlopen

import boto3
import pytest

SSH = 'ssh -F "$PULUMI_FLEET_SSH_CONFIG"'


def run(*arguments, stdin=""):
    return subprocess.run(
        ["pulumi-fleet", *arguments], input=stdin, capture_output=True, text=True, timeout=120
    )


def control(*arguments):
    result = run("sandbox-control", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_command_reaches_the_world_and_what_it_leaves_is_named_and_removed(tmp_path):
    (tmp_path / "world.yml").write_text("rack: {hosts: [box]}")
    litter = 'mkdir "$PULUMI_FLEET_HOST_DIR"; touch "$PULUMI_FLEET_HOST_DIR/claim"; pwd'
    script = f"{SSH} box '{litter}'; pulumi-fleet sandbox-control leftovers; exit $((40 + $?))"
    result = run("sandbox", "--world", tmp_path / "world.yml", "--", "sh", "-c", script)
    home, listed = result.stdout.splitlines()
    assert (result.returncode, listed) == (41, "box: claim")
    assert result.stderr == "Left running in the sandbox, and removed with it:\n  box: claim\n"
    assert not Path(home).parents[2].exists()


def test_without_a_command_it_opens_a_shell_in_which_pulumi_has_its_own_backend(monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/sh")
    result = run("sandbox", stdin="pulumi whoami --verbose")
    assert result.returncode == 0, result.stderr
    assert "fleet-sandbox-" in result.stdout
    assert "gpu1, gpu2, gpu3, gpu4" in result.stderr
    assert "cr-0123456789abcdef0" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["sandbox", "--", "no-such-command"], 127, "There is no command no-such-command"),
        (["sandbox", "--world", "missing.yml", "true"], 2, "Cannot read the world file missing.yml"),
        (["sandbox-control", "calls"], 2, "only inside a sandbox"),
    ],
)
def test_a_mistake_gets_a_message(arguments, status, cause):
    result = run(*arguments)
    assert result.returncode == status
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_goes_to_the_command_while_the_sandbox_serves_on(send, number):
    script = f"trap '{SSH} gpu1 hostname; exit 5' INT TERM; echo ready; while :; do sleep 0.05; done"
    command = ["pulumi-fleet", "sandbox", "--", "sh", "-c", script]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid, number)
        assert (process.stdout.read(), process.wait()) == ("gpu1\n", 5)


def test_both_clouds_answer_where_the_environment_says_and_the_calls_are_listed(sandbox):
    sts = boto3.Session().client("sts", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    assert sts.get_caller_identity()["Account"] == sandbox.world.aws.accounts[0].id
    compute, project = (
        os.environ["CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"],
        os.environ["GOOGLE_CLOUD_PROJECT"],
    )
    token = {"Authorization": f"Bearer {os.environ['GOOGLE_OAUTH_ACCESS_TOKEN']}"}
    with urlopen(Request(f"{compute}projects/{project}/zones", headers=token)) as zones:
        assert "us-central1-a" in [zone["name"] for zone in json.load(zones)["items"]]
    assert [call["service"] for call in control("calls")] == ["aws", "gcp"]


def test_faults_are_added_and_cleared(sandbox):
    control("add-fault", "error", "service=gcp", "code=503", "mutating=true", "times=2")
    [fault] = sandbox.faults.armed
    assert (fault.service, fault.code, fault.mutating, fault.times) == ("gcp", "503", True, 2)
    assert run("sandbox-control", "clear-faults").returncode == 0
    assert sandbox.faults.armed == []


def test_a_host_is_found_by_its_address_and_acted_on(sandbox):
    address = control("hosts")[1]["public_ip"]
    pid = control("host", address, "start-gpu-process", "name=train", "gpu=2")
    query = f"{SSH} gpu2 nvidia-smi --query-compute-apps=pid,process_name --format=csv,noheader"
    assert subprocess.check_output(query, shell=True, input="", text=True) == f"{pid}, train\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add-fault", "error", "colour=red"], "colour: unknown key"),
        (["add-fault", "error", "aws"], "KEY=VALUE"),
        (["host", "gpu9", "go-down"], "There is no host gpu9"),
        (["host", "gpu1", "destroy"], "use one of go-down"),
        (["host", "gpu1", "lose-gpu", "index=8"], "There is no GPU 8"),
        (["host", "gpu1", "lose-gpu", "card=1"], "card: "),
        (["host", "gpu1", "add-health-fault", "kind=rust"], "'ecc-errors'"),
        (["cloud", "azure", "reset"], "use aws or gcp"),
        (["cloud", "aws", "dance"], "dance"),
        (["cloud", "gcp", "dance"], "dance"),
    ],
)
def test_a_bad_control_request_gets_its_cause(sandbox, arguments, cause):
    result = run("sandbox-control", *arguments)
    assert result.returncode == 2
    assert cause in result.stderr
    assert "gave no answer" not in result.stderr


def test_it_exits_with_its_command_although_a_login_waits_out_a_delay():
    script = f"""
        pulumi-fleet sandbox-control add-fault delay service=ssh seconds=3600
        {SSH} gpu1 true >/dev/null 2>&1 &
        until pulumi-fleet sandbox-control calls | grep -q login; do sleep 0.05; done
        kill $!
        exit 7
    """
    assert run("sandbox", "--", "sh", "-c", script).returncode == 7
