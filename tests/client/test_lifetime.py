"""What a `Client` keeps between calls, how that is renewed, and how the client ends."""

import gc
import select
import socket
import socketserver
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from fleet_provider.actions import session
from fleet_provider.hosts.ssh import pool
from pulumi_fleet import Client, FleetError
from tests.support.commands import share
from tests.support.deployment import Deployment
from tests.support.job_fleets import cluster
from tests.support.polling import eventually


def codes(client, target="lab"):
    return [result.error or result.exit_code for result in client.exec(target, "true")]


def test_one_login_serves_every_call_until_the_host_reboots(client, lab):
    host = lab.hosts[0]
    before = host.logins()
    assert client.status().ready
    assert client.select().nodes[0]["name"] == "lab-0"
    assert client.cordon("lab-1", reason="fan").reason == "fan"
    assert [node.cordoned for node in client.status("lab").fleets[0].instances] == [False, True]
    job = client.run("sleep 600")
    assert host.logins() - before == 1
    host.reboot()
    assert (job.wait(), job.status) == (1, "failed")
    assert (codes(client), host.logins() - before) == ([0, 0], 2)
    assert not client.uncordon("lab:1").cordoned


class Router(socketserver.BaseRequestHandler):
    """Relays to a host. It hangs up on a connection that it has forgotten only when that is next used."""

    def handle(self):
        self.server.known.add(self)
        with socket.create_connection(("127.0.0.1", self.server.host_port)) as far, suppress(OSError):
            other = {self.request: far, far: self.request}
            while (
                data := (end := select.select(other, [], [])[0][0]).recv(65536)
            ) and self in self.server.known:
                other[end].sendall(data)


def test_a_connection_that_died_in_silence_is_replaced_before_a_command_is_sent(rack, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_TRUSTED_IDLE_SECONDS", 0)
    host, lab = rack.add("a"), Deployment()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Router) as router:
        router.known, router.host_port, router.daemon_threads = set(), host.port, True
        threading.Thread(target=router.serve_forever, args=[0.05], daemon=True).start()
        try:
            fields = cluster(rack, host, name="lab")
            fields["ssh_config"]["hosts"][0]["port"] = router.server_address[1]
            lab.up(**fields)
            with Client(from_file=share(tmp_path / "lab.json", lab)) as client:
                assert codes(client) == codes(client) == [0]
                router.known.clear()
                assert codes(client) == [0]
        finally:
            router.shutdown()


def test_long_commands_keep_no_other_call_from_their_host(client, tmp_path):
    script = f": > {tmp_path}/began.$$; until [ -e {tmp_path}/go ]; do sleep 0.2; done"
    with ThreadPoolExecutor(6) as threads:
        calls = [threads.submit(client.exec, "lab:0", script) for _ in range(6)]
        try:
            eventually(lambda: len(list(tmp_path.glob("began.*"))) == 6)
            assert codes(client) == [0, 0]
        finally:
            (tmp_path / "go").touch()
    assert [call.result()[0].exit_code for call in calls] == [0] * 6


def test_a_key_that_was_mended_and_a_fleet_that_changed_are_noticed(rack, tmp_path):
    first, second, lab = rack.add("a"), rack.add("b"), Deployment()
    lab.up(**cluster(rack, first, name="lab"))
    key = rack.new_key("stranger")
    with Client(from_file=share(tmp_path / "lab.json", lab), identity_file=key) as client:
        assert codes(client) != [0]
        key.write_bytes(rack.identity_file.read_bytes())
        key.with_suffix(".pub").unlink(missing_ok=True)
        assert codes(client) == [0]
        lab.up(**cluster(rack, first, second, name="lab"))
        share(tmp_path / "lab.json", lab)
        assert codes(client) == [0, 0]


def test_a_change_that_leaves_no_trace_here_is_noticed_on_a_miss_or_in_time(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_stamp", lambda _: None)
    monkeypatch.setattr(session, "_TRUSTED_SECONDS", 3600)
    with Client(from_file=share(file := tmp_path / "f.json")) as client:
        assert client.status().fleets == ()
        share(file, lab.deployment)
        assert client.status().fleets == ()
        assert codes(client) == [0, 0]
        share(file)
        monkeypatch.setattr(session, "_TRUSTED_SECONDS", 0)
        assert client.status().fleets == ()


def test_closing_ends_tunnels_and_other_threads_calls_but_no_job(lab):
    with socket.create_server(("127.0.0.1", 0)) as service, ThreadPoolExecutor(1) as threads:
        with Client(from_file=lab.file) as client:
            (tunnel,) = client.endpoints("lab:0", port=service.getsockname()[1], forward=True)
            address = "127.0.0.1", int(tunnel.local.rpartition(":")[2])
            with socket.create_connection(address) as near, service.accept()[0] as far:
                near.sendall(b"x")
                assert far.recv(1) == b"x"
            job = client.run("sleep 600")
            waiting = threads.submit(job.wait)
        for call in (waiting.result, client.status):
            with pytest.raises(FleetError, match="This Client is closed"):
                call()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
    client.close()
    before = set(threading.enumerate())
    job = Client(from_file=lab.file).job(job.id)
    (thread,) = [thread for thread in set(threading.enumerate()) - before if thread.name == "pulumi-fleet"]
    gc.collect()
    assert job.status == "running"
    del job
    gc.collect()
    eventually(lambda: not thread.is_alive())


PROGRAM = """
import gc, os, signal, sys, warnings
from pulumi_fleet import Client, FleetError

def process():
    return gc.get_threshold(), gc.isenabled(), dict(os.environ), [*map(signal.getsignal, range(1, 32))]

before = process()
client = Client()
lines = client.run("echo up; sleep 600").logs(follow=True)
assert next(lines).text == "up"
assert process() == before
warnings.simplefilter("ignore", DeprecationWarning)
if not os.fork():
    try:
        client.status()
    except FleetError as error:
        print(error)
    sys.exit()
os.wait()
"""


def test_a_program_that_never_closes_its_client_ends_and_prints_nothing(lab, monkeypatch):
    monkeypatch.setenv("PULUMI_FLEET_FROM", str(lab.file))
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "A Client does not work in a forked process. Make another one there.\n"
