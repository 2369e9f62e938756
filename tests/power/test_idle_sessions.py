"""The watcher's test for a login, against the processes that OpenSSH really makes."""

import asyncio
import subprocess
from contextlib import contextmanager
from importlib.resources import files

import pytest

from fleet_provider.hosts.scripts.compose import compose
from fleet_provider.hosts.scripts.run import run_script
from fleet_provider.hosts.ssh.connections import Connections
from tests.support.cloud_driver import eventually
from tests.support.hosts import endpoint
from tests.support.processes import family_of
from tests.support.sshd import SshRack

FUNCTIONS = (
    files("fleet_provider.node_scripts").joinpath("idle_watch.sh").read_text().partition("\nnewest=\n")[0]
)


@pytest.fixture
def host(tmp_path):
    with SshRack(tmp_path / "rack") as rack:
        yield rack.add("a")


def is_logged_in(host):
    ours = "|".join(map(str, [host._server.pid, *family_of(host._server.pid)]))
    script = f"""{FUNCTIONS}\nps() {{ command ps "$@" | grep -E '^ *({ours}) '; }}\nsomeone_is_logged_in"""
    return subprocess.run(["sh", "-c", script]).returncode == 0


@contextmanager
def logged_in(host, *options, command):
    target = endpoint(host)
    lax = ["-F", "/dev/null", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-q"]
    login = ["-i", target.identity_file, "-p", str(host.port), f"{host.user}@{host.hostname}"]
    argv = ["ssh", *lax, *options, *login, command]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        client.stdin.write(b"echo in\n")
        client.stdin.flush()
        assert client.stdout.readline() == b"in\n"
        yield


def test_a_shell_is_a_session_but_what_it_leaves_behind_is_not(host):
    assert not is_logged_in(host)
    with logged_in(host, command="sleep 5 >/dev/null 2>&1 </dev/null & sh"):
        assert is_logged_in(host)
    eventually(lambda: not is_logged_in(host))


def test_one_of_our_scripts_is_no_session(host):
    steps = ['touch "$HOME/in"', 'until [ -e "$HOME/go" ]; do sleep 0.05; done']

    def look_meanwhile():
        eventually((host.home / "in").exists)
        seen = is_logged_in(host)
        (host.home / "go").touch()
        return seen

    async def main():
        async with Connections(30, {}) as connections:
            script = run_script(connections, endpoint(host), compose([], steps, {}, read_only=False), 30)
            return await asyncio.gather(script, asyncio.to_thread(look_meanwhile))

    assert asyncio.run(main())[1] is False
