"""The guard hears audit events raised by hand: nothing here opens a socket."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.network_guard import BeyondLoopback

CONNECT = "sys.audit('socket.connect', None, ('192.0.2.1', 443))"


@pytest.mark.parametrize(
    "event",
    [
        ("socket.connect", None, ("192.0.2.1", 443)),
        ("socket.sendto", None, ("2001:db8::1", 53, 0, 0)),
        ("socket.getaddrinfo", "example.com", 443, 0, 0, 0),
        ("socket.gethostbyaddr", "192.0.2.1"),
    ],
)
def test_an_attempt_beyond_loopback_is_blocked_and_logged(network_guard, event):
    with pytest.raises(BeyondLoopback):
        sys.audit(*event)
    assert [attempt.split()[0] for attempt in network_guard.take_attempts()] == [event[0]]


def test_loopback_and_unix_sockets_pass(network_guard):
    for address in [("127.64.0.1", 22), ("::1", 22, 0, 0), ("localhost", 22), "agent.sock"]:
        sys.audit("socket.connect", None, address)
    assert network_guard.take_attempts() == []


def test_a_child_process_is_guarded_too(network_guard):
    child = subprocess.run([sys.executable, "-c", f"import sys; {CONNECT}"], capture_output=True, text=True)
    assert "BeyondLoopback" in child.stderr
    assert network_guard.take_attempts() == ["socket.connect 192.0.2.1"]


def test_a_test_fails_even_if_it_swallows_the_error(network_guard, tmp_path):
    test = tmp_path / "test_leak.py"
    test.write_text(
        f"import sys, contextlib\ndef test_leak():\n    with contextlib.suppress(Exception): {CONNECT}\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", f"--basetemp={tmp_path / 'run'}", test]
    # Without PYTHONPATH, the guard that objects is the inner run's own.
    environment = {**os.environ, "PYTHONPATH": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 1
    assert "tried to reach beyond loopback: socket.connect 192.0.2.1" in run.stdout


def test_a_test_without_a_sandbox_sees_no_real_home_or_agent(tmp_path_factory):
    assert Path.home().is_relative_to(tmp_path_factory.getbasetemp())
    assert not {"SSH_AUTH_SOCK", "AWS_PROFILE", "AWS_ACCESS_KEY_ID"} & os.environ.keys()
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
