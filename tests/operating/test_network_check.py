"""The nodes' internal addresses are on loopback, where their own servers listen."""

import socket
from collections import Counter

import pytest

from fleet_provider.hosts.probe.connectivity import HIGH_PORT
from fleet_provider.lifecycle.network_check import pairs
from tests.operating.helpers import NOT_READY, address_of, deployed, invoke, ssh_config_of
from tests.support.commands import pulumi_fleet, share


@pytest.fixture
def cluster(rack):
    """Two hosts and their fleet's file. `listen` opens a host's internal address."""
    hosts = rack.add("a"), rack.add("b")
    for host in hosts:
        host.internal_ip = f"127.77.{host.port // 256}.{host.port % 256}"
        host.put_tool("ip", f"echo '2: eth0    inet {host.internal_ip}/16 scope global'")
    listed = [address_of(host, internal_ip=host.internal_ip) for host in hosts]
    lab = deployed("lab", placement="cluster", ssh_config=ssh_config_of(rack) | {"hosts": listed})
    return *hosts, share(rack.directory / "f.json", lab)


def restart(host, *options):
    host.stop()
    host.start(*options)


def listen(host):
    restart(host, f"ListenAddress {host.internal_ip}:{host.port}")


def failures(file):
    (fleet,) = invoke("status", "--check-network", "--json", "--from", file, code=NOT_READY).json["fleets"]
    return {(path["from"], path["to"]): path["reason"] for path in fleet["network"]["failed"]}


def test_each_direction_is_tried_at_the_internal_address(cluster):
    a, b, file = cluster
    listen(a)
    assert failures(file) == {(0, 1): f"{b.internal_ip} port {b.port}: connection refused"}
    listen(b)
    assert pulumi_fleet("status", "--check-network", "--from", file).stdout.endswith(
        "Network: 2 of 2 paths work.\n"
    )


def test_another_machine_at_the_address_is_a_failure(cluster, rack):
    a, b, file = cluster
    listen(a)
    rack.add("stranger", options=[f"ListenAddress {b.internal_ip}:{b.port}"])
    assert failures(file) == {(0, 1): f"another machine answers at {b.internal_ip}"}


def test_a_path_that_passes_only_ssh_is_a_failure(cluster):
    a, b, file = cluster
    listen(a)
    listen(b)
    # With its queue full, the kernel drops further attempts, as a firewall does.
    with (
        socket.create_server((b.internal_ip, HIGH_PORT), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        assert "a firewall seems to block" in failures(file)[0, 1]


def test_a_path_that_could_not_be_tried_does_not_pass(cluster):
    a, b, file = cluster
    listen(a)
    listen(b)
    restart(a, "AllowTcpForwarding no")
    assert failures(file) == {(0, 1): "not tried: the first node's sshd does not allow forwarding"}


def test_a_cloud_cluster_is_checked_and_a_loose_fleet_is_refused(sandbox, tmp_path):
    train = deployed("train", backends=["aws"], nodes=3, placement="cluster")
    file = share(tmp_path / "f.json", train, deployed("lab", ssh_config={"hosts": ["gpu1"]}))
    assert "6 of 6 paths work" in invoke("status", "--check-network", "--from", file).stdout
    assert "there is none" in invoke("status", "lab", "--check-network", "--from", file, code=1).stderr


@pytest.mark.parametrize("size", [0, 1, 2, 9, 10, 2000])
def test_every_node_tries_and_is_tried_by_as_many_others(size):
    found = pairs(range(0, size * 2, 2))
    peers = min(max(size - 1, 0), 8)
    assert len(set(found)) == size * peers
    assert all(origin != destination for origin, destination in found)
    assert set(Counter(destination for _, destination in found).values()) <= {peers}
