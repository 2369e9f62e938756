"""`pulumi-fleet selftest` as a user meets it."""

import asyncio
import json
import os
import pty
import signal
import subprocess

import pytest
from typer.testing import CliRunner

from fleet_provider.actions.selftest.plan import plan_selftest
from fleet_provider.actions.selftest.settings import Settings
from fleet_provider.cli.main import app
from fleet_provider.engine.policy_files import FILE_NAME
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.lifecycle.store.journal import who
from fleet_provider.model.desired import StackConfig
from tests.selftest.driver import LAUNCHES, RESERVATIONS, changes, fleet_file, planned
from tests.support.commands import PULUMI_FLEET
from tests.support.polling import eventually
from tests.support.writers import meanwhile

IS_SOAK = os.environ.get("SWEEP") == "all"
STEPS = ["create", "login", "job", "refresh", "grow", "stop", "start", "lock", "shrink", "destroy"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def selftest(*arguments):
    return CliRunner().invoke(app, ["selftest", *map(str, arguments)], catch_exceptions=False)


def started(*arguments):
    command = [PULUMI_FLEET, "selftest", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_it_passes_on_aws_in_the_files_subnet(sandbox, tmp_path):
    network = {"vpc_id": "vpc-0aaaaaaaaaaaaaaa1", "subnet_ids": ["subnet-0bbbbbbbbbbbbbbb1"]}
    file, subnets = fleet_file(tmp_path, aws=network, setup="exit 1"), set()
    extras = ["--gpu", "--reservation", RESERVATIONS["aws"]] if IS_SOAK else []

    def note_subnets(*_):
        subnets.update(machine.interfaces[0].subnet for machine in sandbox.aws.instances())

    with sandbox.faults.watch(note_subnets):
        done = selftest(file, "-b", "aws", "--yes", *extras)
    assert done.exit_code == 0, done.output
    lines = done.stdout.splitlines()
    assert {*STEPS, "spot-numbers"} < {line.split()[1] for line in lines if line.startswith("passed")}
    assert lines[-2:] == ["The search for leftovers found nothing.", "The selftest passed."]
    assert "are not used: setup." in done.stdout
    assert (subnets, sandbox.leftovers()) == ({"subnet-0bbbbbbbbbbbbbbb1"}, [])


def test_it_passes_on_gcp_with_a_gpu_and_a_reservation_and_counts_their_cost(sandbox, tmp_path):
    extras = ["--gpu", "--reservation", RESERVATIONS["gcp"], *([] if IS_SOAK else ["--no-spot"])]
    done = selftest(fleet_file(tmp_path), "-b", "gcp", "-y", "--json", *extras)
    result = json.loads(done.stdout)
    assert [step for step in result["steps"] if step["status"] != "passed"] == []
    assert (done.exit_code, result["passed"], result["leftovers"], sandbox.leftovers()) == (0, True, [], [])
    assert [step["name"] for step in result["steps"] if step["kind"] == "step"][: len(STEPS)] == STEPS
    rates = {fleet["role"]: fleet["per_hour"] for fleet in result["fleets"]}
    assert rates["gpu"] > rates["main"] > rates["reservation"] == 0
    assert result["estimate"] == pytest.approx(sum(rates.values()) / 4)


def test_without_a_terminal_it_shows_the_plan_and_refuses(sandbox, tmp_path, capsys):
    file = fleet_file(tmp_path, gcp={"project": "team-b"})
    with pytest.raises(FleetError, match=r"no terminal.*--yes"):
        app(["selftest", str(file), "-b", "gcp", "--region", "us-east4"])
    plan = capsys.readouterr().out
    assert all(words in plan for words in ("project team-b", "in us-east4, spot", "That costs about $0.0"))
    assert changes(sandbox) == []


def test_in_a_terminal_it_asks_and_takes_no_for_an_answer(sandbox, monkeypatch, capsys):
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "w") as keys, os.fdopen(terminal) as stdin:
        print("n", file=keys, flush=True)
        monkeypatch.setattr("sys.stdin", stdin)
        with pytest.raises(FleetError, match="Nothing was changed"):
            app(["selftest", "-b", "aws", "--no-spot"])
    assert "Go ahead?" in capsys.readouterr().err
    assert changes(sandbox) == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-b", "azure"], "must be aws or gcp"),
        (["-b", "aws", "--report", "missing/report.json"], "cannot write"),
        (["-b", "aws", "--reservation", ""], "reservation"),
        (["-b", "aws", "--reservation", "h100-plain"], "reservation on gcp"),
        (["-b", "aws", "--region", "mars-1"], "No region"),
    ],
)
def test_bad_input_launches_nothing(sandbox, arguments, words):
    with pytest.raises(FleetError, match=words):
        selftest(*arguments, "--yes")
    assert changes(sandbox) == []


def test_it_launches_nothing_where_the_stacks_account_is_not_known(sandbox, stack, monkeypatch):
    monkeypatch.chdir(stack.directory)
    stack.pulumi("config", "set", "aws-native:profile", "research")
    with pytest.raises(FleetError, match=r"aws-native:profile.*Say which account"):
        selftest("-b", "aws", "--yes")
    (stack.directory / "Pulumi.dev.yaml").write_text("config: {aws:profile: [")
    with pytest.raises(FleetError, match="account is not known"):
        selftest("-b", "aws", "--yes", "--report", "report.json")
    assert json.loads((stack.directory / "report.json").read_text())["steps"][0]["name"] == "plan"
    assert sandbox.faults.calls == []


def test_it_warns_that_the_stacks_credentials_may_be_in_an_environment(sandbox):
    settings, config = Settings.of("aws", spot=False), StackConfig().with_access(hint="Run `pulumi env run`.")
    assert "Run `pulumi env run`." in asyncio.run(plan_selftest(settings, config, Silent())).warnings


def test_it_cleans_up_through_any_number_of_signals(sandbox, tmp_path):
    def send():
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            process.send_signal(number)
            while "Cleaning up" not in (line := process.stdout.readline()):
                assert line

    with (
        meanwhile(sandbox, LAUNCHES, send, "after"),
        meanwhile(sandbox, ["TerminateInstances"], send),
        started(fleet_file(tmp_path), "-b", "aws", "--no-spot", "-y") as process,
    ):
        process.wait()
        output = process.stdout.read()
    assert (process.returncode, sandbox.leftovers()) == (130, []), output
    assert output.splitlines()[-2:] == [
        "The search for leftovers found nothing.",
        "The selftest was interrupted.",
    ]


def test_killed_at_its_launch_it_leaves_a_node_that_will_shut_down_and_that_orphans_finds(sandbox, tmp_path):
    with (
        meanwhile(sandbox, LAUNCHES, lambda: process.kill(), "after"),
        started(fleet_file(tmp_path), "-b", "aws", "--no-spot", "-y") as process,
    ):
        process.wait()
    found = CliRunner().invoke(app, ["orphans", "--backend", "aws", "--region", "us-east-1"])
    assert sandbox.aws.instances()[0].tags["pulumi-fleet:name"] in found.stdout
    guest = eventually(lambda: sandbox.aws.instances()[0].guest)
    watcher = guest.host_dir / "idle/watch.sh"
    eventually(watcher.exists)
    assert watcher.read_text().startswith("wait_for=none down=true discard=false limit=600000 ")


def test_the_report_of_a_failure_keeps_the_code_and_hides_the_account(sandbox, tmp_path):
    message = (
        "User: arn:aws:sts::111111111111:assumed-role/Admins/ada may not perform: ec2:RunInstances "
        f"on resource subnet-0123 in us-east-1a for squirrel from 203.0.113.9, says {who().partition('@')[0]}"
    )
    sandbox.faults.add(action="RunInstances", code="UnauthorizedOperation", message=message)
    file = fleet_file(tmp_path, tags={"team": "squirrel"})
    done = selftest(file, "-b", "aws", "--no-spot", "-y", "--report", "report.json")
    assert done.exit_code == 1 and "The selftest failed at create." in done.stdout
    assert "111111111111:assumed-role" in done.stdout
    report = (tmp_path / "report.json").read_text()
    assert [
        word for word in ("1111111", "Admins", "ada", "0123", "squirrel", "203.0") if word in report
    ] == []
    detail = json.loads(report)["steps"][0]["detail"]
    assert all(word in detail for word in ("UnauthorizedOperation", "ec2:RunInstances", "says [hidden]"))


def test_a_failure_of_the_plan_is_reported_too(sandbox, tmp_path):
    with pytest.raises(FleetError, match="nowhere"):
        selftest(fleet_file(tmp_path, gcp={"project": "nowhere"}), "-b", "gcp", "--report", "report.json")
    report = (tmp_path / "report.json").read_text()
    assert json.loads(report)["steps"][0]["name"] == "plan" and "nowhere" not in report


def test_policy_binds_it(sandbox, tmp_path):
    (tmp_path / FILE_NAME).write_text('required_tags = ["team"]\n')
    with pytest.raises(FleetError, match="team"):
        planned(tmp_path, "aws", "main")


def test_the_gpu_node_is_of_the_files_kind_unless_that_is_for_a_reservation(sandbox, tmp_path):
    def types(**fields):
        (fleet,) = planned(tmp_path, "aws", "gpu", resources={"gpu": "H100:8"}, **fields).fleets
        return {offer.machine.name for offer in fleet.offers}

    assert types() == {"p5.48xlarge"}
    assert types(reservation=RESERVATIONS["aws"]) == {"g4dn.xlarge"}
