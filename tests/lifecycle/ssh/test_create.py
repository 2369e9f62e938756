from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet_provider.errors import FleetError
from tests.lifecycle.ssh.helpers import break_env_writing, column, give_addresses, refusal
from tests.support.deployment import Deployment


def test_nodes_are_numbered_in_the_order_given_and_show_their_hardware(lab, fleet):
    a, b = lab.add("a", gpus=4), lab.add("b", gpus=0, rc="echo Welcome; echo 'claim x' >&2")
    fleet.up(name="bench", placement="cluster", ssh_config=lab.login("b", "a"))
    fields = ("name", "hostname", "port", "internal_ip", "cpus", "gpu_name", "gpu_count", "status")
    assert [tuple(instance[field] for field in fields) for instance in fleet.instances] == [
        ("bench-0", "b", b.port, b.internal_ip, 64, None, 0, "idle"),
        ("bench-1", "a", a.port, a.internal_ip, 64, "H100", 4, "idle"),
    ]
    assert lab.held("finished") == {"a": True, "b": True}


@pytest.mark.parametrize("preflight", [{}, {"preflight": "off"}])
def test_all_failures_are_listed_together_and_no_claim_is_left(lab, fleet, preflight):
    _, down, locked, _, _ = lab.several(["good", "down", "locked", "odd", "taken"])
    Deployment("theirs", "prod").up(name="training", ssh_config=lab.login("taken"))
    down.stop()
    locked.authorize()
    login = lab.login("good", "down", "locked", {"hostname": "odd", "blocks": 4}, "taken")
    lines = refusal(fleet.up, ssh_config=login, env={"A": "1"}, **preflight).splitlines()
    assert [sum(name in line for line in lines) for name in ("good", "down", "locked", "odd")] == [0, 1, 1, 1]
    assert any(
        "taken belongs to the fleet training of organization/tests/prod/theirs" in line for line in lines
    )
    assert lab.held("fleet") == {"taken": "training"}
    assert [path.name for path in lab.leftovers()] == ["shared"]


def test_a_failure_at_the_last_step_takes_the_other_hosts_env_back(lab, fleet):
    a, b = lab.several("ab")
    break_env_writing(b)
    assert str(b.env_file.parent) in refusal(fleet.up, ssh_config=lab.login("a", "b"), env={"A": "1"})
    assert (lab.claims(), list(a.directory.iterdir())) == ({}, [])


def test_one_machine_under_two_names_is_refused(lab, fleet):
    lab.alias("again", lab.add("a"))
    assert "a and again are the same machine" in refusal(fleet.up, ssh_config=lab.login("a", "again"))
    assert lab.leftovers() == []


def test_a_replace_finds_a_machine_under_two_names_before_it_deletes(lab, fleet):
    lab.alias("again", lab.add("a"))
    fleet.up(ssh_config=lab.login("a"))
    assert "same machine" in refusal(fleet.up, blocks=2, ssh_config=lab.login("a", "again"))
    assert lab.held() == {"a": fleet.record.id}


def test_two_ports_of_a_gateway_are_two_nodes(lab, fleet):
    a, b = lab.several("ab")
    fleet.up(ssh_config=lab.login(f"127.0.0.1:{a.port}", f"127.0.0.1:{b.port}", user=a.user))
    assert [instance["port"] for instance in fleet.instances] == [a.port, b.port]


def test_a_hosts_own_blocks_win_over_the_fleets(lab, fleet):
    for name in "abc":
        lab.add(name, gpus=8)
    hosts = ["a", {"hostname": "b", "blocks": 2}, {"hostname": "c", "blocks": "auto"}]
    fleet.up(blocks=4, ssh_config=lab.login(*hosts))
    assert column(fleet, "blocks") == {"a": 4, "b": 2, "c": 8}


def test_a_cluster_takes_its_addresses_from_the_network_that_all_share(lab, fleet):
    a, b = lab.several("ab")
    give_addresses(a, docker0="172.17.0.1/16", eth0="192.168.1.5/24", ib0="10.9.0.1/24")
    give_addresses(b, docker0="172.17.0.1/16", eth0="192.168.2.5/24", ib0="10.9.0.2/24")
    fleet.up(placement="cluster", ssh_config=lab.login("a", "b"))
    assert column(fleet, "internal_ip") == {"a": "10.9.0.1", "b": "10.9.0.2"}
    fleet.up(placement="cluster", ssh_config=lab.login("a", "b", network="192.168.0.0/16"))
    assert column(fleet, "internal_ip") == {"a": "192.168.1.5", "b": "192.168.2.5"}


def test_a_host_whose_gpu_tool_fails_joins_with_a_warning(lab, fleet):
    lab.add("a").put_tool("nvidia-smi", "echo 'Driver/library version mismatch'; exit 18")
    fleet.up(ssh_config=lab.login("a"))
    assert "a is degraded" in str(fleet.log) and "version mismatch" in str(fleet.log)


def test_a_preview_writes_nothing_and_says_that_it_pins_a_key(lab, fleet):
    _, b = lab.several("ab")
    fleet.preview(ssh_config=lab.login("a", {"hostname": "b", "host_key": b.host_key}))
    assert "vouches for a;" in str(fleet.log)
    assert lab.leftovers() == []


def test_preflight_decides_what_a_silent_host_does_to_a_preview(lab, fleet):
    _, b = lab.several("ab")
    b.stop()
    login = lab.login("a", "b")
    assert fleet.preview(ssh_config=login, preflight="off") == "create"
    assert (lab.logins()["a"], fleet.log.warnings) == (0, [])
    assert fleet.preview(ssh_config=login) == "create"
    assert "Not checked" in str(fleet.log)
    assert "Cannot create" in refusal(fleet.preview, ssh_config=login, preflight="strict")
    assert "Cannot create" in refusal(fleet.up, ssh_config=login)


def test_of_creates_that_race_for_overlapping_hosts_exactly_one_wins(lab):
    lab.several("abc")
    wanted = {Deployment("lab", hosts): hosts for hosts in ("ab", "bc", "ca")}

    def wins(rival):
        try:
            rival.up(ssh_config=lab.login(*wanted[rival]), preflight="off", timeouts={"takeover": 120})
        except FleetError as error:
            assert "to the fleet" in str(error)
        return rival.outputs is not None

    for _ in range(10):
        with ThreadPoolExecutor() as pool:
            [winner] = [rival for rival, won in zip(wanted, pool.map(wins, wanted), strict=True) if won]
        assert lab.held() == dict.fromkeys(wanted[winner], winner.record.id)
        winner.destroy()
    assert lab.leftovers() == []
