import asyncio
import os
import signal
import subprocess
from shutil import which

import pytest

from fleet_provider.hosts.operations import SetupResult
from tests.support.hosts import PATIENCE, endpoint, failure, run
from tests.support.polling import eventually
from tests.support.sshd import public_line

GATED = "echo started; echo $PPID >>runs; until [ -e go ]; do sleep 0.05; done; echo ended"


def test_env_is_written_and_removed_without_a_claim(host):
    run.write_env(endpoint(host), {"A": "b c"})
    assert host.env_file.read_text().endswith("\nexport A='b c'\n")
    run.write_env(endpoint(host), {})
    assert list(host.directory.iterdir()) == []


@pytest.mark.parametrize(
    "script, result",
    [
        ("echo one; (exit 3); echo two", SetupResult(3, "one")),
        ("#!/bin/sh\nfalse; printf 'on\\033'", SetupResult(0, "on?")),
        ("#! /usr/bin/env cat\ntext", SetupResult(0, "#! /usr/bin/env cat\ntext")),
    ],
)
def test_setup_stops_at_an_error_unless_it_names_its_interpreter(host, script, result):
    assert run.run_setup(endpoint(host), script, PATIENCE) == result
    assert [call.split()[0] for call in host.sudo_calls()] == ([] if host.user == "root" else ["-n"])
    assert sorted(path.name for path in host.directory.glob("*/setup/*")) == ["code", "log", "run-1"]


def test_setup_gets_its_variables_through_a_sudo_that_drops_them_and_on_no_command_line(host):
    host.put_tool(
        "sudo", f'echo "$*" >>{host.root}/sudo.log; shift; exec {which("env")} -i PATH="$PATH" "$@"'
    )
    result = run.run_setup(endpoint(host), 'echo "$A"', PATIENCE, env={"A": "it's a marker"})
    assert result == SetupResult(0, "it's a marker")
    assert "marker" not in str(host.sudo_calls())


def test_setup_outlives_its_connection_and_runs_once(host):
    target = endpoint(host)
    assert run.run_setup(target, GATED, 1).outcome == "running"
    (host.home / "go").touch()
    results = run(lambda hosts: asyncio.gather(*(hosts.run_setup(target, GATED, PATIENCE) for _ in range(2))))
    assert results == [SetupResult(0, "started\nended")] * 2
    assert len((host.home / "runs").read_text().split()) == 1


def test_setup_that_was_killed_starts_again(host):
    run.run_setup(endpoint(host), GATED, 1)
    runs = host.home / "runs"
    os.killpg(os.getpgid(int(eventually(lambda: runs.exists() and runs.read_text()))), signal.SIGKILL)
    (host.home / "go").touch()
    # This waits for the killed processes to let go of the lock.
    subprocess.run(["flock", host.env_file.parent / "setup", "true"], check=True)
    assert run.run_setup(endpoint(host), GATED, PATIENCE) == SetupResult(0, "started\nended")
    assert len(runs.read_text().split()) == 2


@pytest.mark.parametrize(("code", "runs"), [(0, 1), (1, 2)])
def test_setup_that_ends_during_a_shutdown_is_not_over_until_the_node_is_back(host, code, runs):
    host.put_tool("systemctl", f"cat {host.home}/state")
    script = f"echo run >>runs; [ -e back ] || {{ echo stopping >state; exit {code}; }}"
    for _ in range(2):
        assert "restarted" in failure("unreachable", run.run_setup, endpoint(host), script, PATIENCE)
    (host.home / "state").rename(host.home / "back")
    assert run.run_setup(endpoint(host), script, PATIENCE).outcome == 0
    assert (host.home / "runs").read_text() == "run\n" * runs


def test_a_key_is_rotated_and_other_lines_stay(rack, host):
    old, new_file = public_line(rack.identity_file), rack.new_key("new")
    new = public_line(new_file)
    kept = [f"# {old}", "", f'command="echo * $(x)" {public_line(rack.new_key("other"))} someone']
    file = host.home / ".ssh/authorized_keys"
    file.write_text("\n".join([*kept, f"no-pty\t{old} laptop"]))

    run.edit_authorized_keys(endpoint(host), [f"{new} $(comment)"], [])
    rotated = endpoint(host, identity_file=str(new_file), own_key_only=True)
    for _ in range(2):
        run.edit_authorized_keys(rotated, [new], [old, new])
    assert file.read_text().splitlines() == [*kept, f"{new} $(comment)"]
    failure("login", run.look, endpoint(host))


def test_a_key_cannot_bring_a_second_line(rack, host):
    key = public_line(rack.identity_file)
    failure("script", run.edit_authorized_keys, endpoint(host), [f"{key} a\n{key}"], [])
