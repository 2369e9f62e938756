import json
import signal
import socket
import subprocess
from contextlib import contextmanager

from tests.operating.helpers import address_of, amend_nodes, deployed, invoke, rows, ssh_config_of
from tests.support.commands import PULUMI_FLEET, json_of, share


@contextmanager
def forwarding(*arguments):
    command = [PULUMI_FLEET, "endpoints", "--forward", "--json", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        assert "Traceback" not in process.stderr.read()


def connect(tunnel):
    host, port = tunnel["local"].split(":")
    assert host == "127.0.0.1"
    return socket.create_connection((host, int(port)))


def assert_carries(tunnel, service):
    with connect(tunnel) as near, service.accept()[0] as far:
        near.sendall(b"question")
        near.shutdown(socket.SHUT_WR)
        assert far.makefile("rb").read() == b"question"
        far.sendall(b"answer")
        assert near.recv(6, socket.MSG_WAITALL) == b"answer"


def test_each_port_of_each_running_node_is_listed(sandbox, tmp_path):
    train = deployed("train", backends=["aws"], nodes=2, ports=[8888, "6000-6999"])
    first, second = train.instances
    amend_nodes(train, hostname="127.0.0.9")
    file = share(tmp_path / "f.json", train)
    sandbox.aws.stop_instance(second["instance_id"])

    listed = json_of("endpoints", "train", "--from", file)
    assert [entry["address"] for entry in listed] == [
        f"{first['hostname']}:{ports}" for ports in ("6000-6999", 8888)
    ]
    shown = invoke("endpoints", "train", "--port=9000", "--from", file)
    assert rows(shown.stdout)[1:] == [["0", f"{first['hostname']}:9000", "--forward", "only"]]
    assert "train-1 is left out. It is stopped" in shown.stderr
    assert "1,001 tunnels" in invoke("endpoints", "train", "--forward", "--from", file, code=1).stderr


def test_a_cloud_fleets_ports_are_tunnelled(rack, sandbox, tmp_path, monkeypatch):
    """The sandbox forwards to no service, so an OpenSSH server takes the node's place."""
    host = rack.add("a")
    with socket.create_server(("127.0.0.1", 0)) as service:
        train = deployed("train", backends=["aws"], nodes=1, ports=[service.getsockname()[1]])
        amend_nodes(train, hostname=host.hostname, host_keys=(host.host_key,))
        sandbox.faults.add(service="aws", effect="deny")
        (tmp_path / "config").write_text(f"Port {host.port}\n")
        monkeypatch.setenv("PULUMI_FLEET_SSH_CONFIG", str(tmp_path / "config"))
        login = ["--user", host.user, "--identity-file", rack.identity_file]
        with forwarding("train", "--from", share(tmp_path / "f.json", train), *login) as (_, (tunnel,)):
            assert_carries(tunnel, service)


def test_a_tunnel_outlives_a_restart_of_the_host_and_a_dead_node_is_left_out(rack, tmp_path):
    jump, host, dead = rack.add("jump"), rack.add("a"), rack.add("dead")
    lab = deployed("lab", ssh_config=ssh_config_of(rack, host, dead, proxy_jump=address_of(jump)))
    file = share(tmp_path / "f.json", lab)
    dead.stop()
    assert "has no `ports`" in invoke("endpoints", "lab", "--from", file).stdout

    with (
        socket.create_server(("127.0.0.1", 0)) as service,
        forwarding("lab", f"--port={service.getsockname()[1]}", "--from", file) as (process, (tunnel,)),
    ):
        assert "lab-1 is left out" in process.stderr.readline()
        assert_carries(tunnel, service)
        host.stop()
        with connect(tunnel) as refused:
            assert refused.recv(1) == b""
        assert "Cannot reach" in process.stderr.readline()
        host.start()
        assert_carries(tunnel, service)
