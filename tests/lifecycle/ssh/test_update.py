from tests.lifecycle.ssh.helpers import break_env_writing, column, give_addresses, refusal
from tests.support.deployment import Deployment


def test_a_new_host_takes_the_lowest_number_that_was_free_before_the_update(lab, fleet):
    lab.several("abcde")
    fleet.up(ssh_config=lab.login("a", "b", "c"))
    logins = lab.logins()
    assert fleet.up(ssh_config=lab.login("d", "c", "b")) == "update"
    assert lab.visited_since(logins) == {"a", "d"}
    assert column(fleet, "num") == lab.held("num") == {"b": 1, "c": 2, "d": 3}
    fleet.up(ssh_config=lab.login("d", "c", "b", "e"))
    assert list(column(fleet, "num").items()) == [("e", 0), ("b", 1), ("c", 2), ("d", 3)]


def test_a_renamed_host_keeps_its_claim_its_number_and_its_work(lab, fleet):
    _, b = lab.several("ab")
    lab.alias("bee", b)
    fleet.up(placement="cluster", ssh_config=lab.login("a", "b"))
    b.run_container("lab", "training")
    assert fleet.up(placement="cluster", ssh_config=lab.login("bee", "a")) == "update"
    assert column(fleet, "num") == {"a": 0, "bee": 1}
    assert column(fleet, "internal_ip")["bee"] == b.internal_ip
    assert (lab.held()["b"], lab.held("host")["b"]) == (fleet.record.id, "bee")


def test_no_update_lists_a_machine_twice(lab, fleet):
    a, b = lab.several("ab")
    for name, host in {"a1": a, "a2": a, "b1": b}.items():
        lab.alias(name, host)
    fleet.up(ssh_config=lab.login("a"))
    claims = lab.claims()
    for hosts in (["a", "a1"], ["a1", "a2"], ["a", "b", "b1"]):
        assert "are the same machine" in refusal(fleet.up, ssh_config=lab.login(*hosts))
        assert lab.claims() == claims
    a.claim_file().unlink()
    assert "a and a1 are the same machine" in refusal(fleet.up, ssh_config=lab.login("a", "a1"))
    assert lab.claims() == {}


def test_a_failed_update_undoes_its_additions_and_removes_nothing(lab, fleet):
    a, _, c, d = lab.several("abcd")
    fleet.up(env={"A": "1"}, ssh_config=lab.login("a", "b"))
    break_env_writing(d)
    refusal(fleet.up, env={"A": "1"}, ssh_config=lab.login("b", "c", "d"))
    assert lab.claims().keys() == {"a", "b"}
    assert a.env_file.exists() and not c.env_file.exists()


def test_another_fleets_host_is_not_added(lab, fleet):
    lab.several("abc")
    fleet.up(name="ours", ssh_config=lab.login("a"))
    Deployment("lab", "prod").up(name="theirs", ssh_config=lab.login("b"))
    for preflight in ({}, {"preflight": "off"}):
        said = refusal(fleet.up, name="ours", ssh_config=lab.login("a", "b", "c"), **preflight)
        assert "b belongs to the fleet theirs of organization/tests/prod/lab" in said
        assert lab.held("fleet") == {"a": "ours", "b": "theirs"}


def test_a_host_joins_a_cluster_only_with_an_address_of_its_own_in_its_network(lab, fleet):
    a, b = lab.several("ab")
    fleet.up(placement="cluster", ssh_config=lab.login("a"))
    for address in ("192.168.0.2/24", f"{a.internal_ip}/16"):
        give_addresses(b, eth0=address)
        said = refusal(fleet.up, placement="cluster", ssh_config=lab.login("a", "b"))
        assert "b has no address of its own in 10.77.0.0/16" in said
    give_addresses(b, eth0="192.168.0.2/24", eth1="10.77.3.3/16")
    fleet.up(placement="cluster", ssh_config=lab.login("a", "b"))
    assert column(fleet, "internal_ip") == {"a": a.internal_ip, "b": "10.77.3.3"}


def test_a_dead_host_is_removed_with_a_warning_and_can_come_back(lab, fleet):
    _, b, _ = lab.several("abc")
    fleet.up(ssh_config=lab.login("a", "b"))
    b.stop()
    fleet.up(ssh_config=lab.login("a"))
    assert "pulumi-fleet release" in str(fleet.log)
    fleet.up(ssh_config=lab.login("a", "c"))
    b.start()
    fleet.up(ssh_config=lab.login("a", "b", "c"))
    assert column(fleet, "num") == lab.held("num") == {"a": 0, "c": 1, "b": 2}


def test_a_fleet_with_a_dead_host_is_destroyed_and_made_again(lab, fleet):
    _, b = lab.several("ab")
    fleet.up(ssh_config=lab.login("a", "b"))
    b.stop()
    fleet.destroy()
    assert lab.claims().keys() == {"b"}
    assert "cannot be reached" in str(fleet.log)
    b.start()
    fleet.up(ssh_config=lab.login("a", "b"))
    assert lab.held() == dict.fromkeys("ab", fleet.record.id)


def test_a_fleet_of_which_no_host_answers_is_kept_unless_forced(lab, fleet, monkeypatch):
    a = lab.add("a")
    fleet.up(ssh_config=lab.login("a"))
    a.stop()
    fleet.refresh()
    assert fleet.statuses == ["unreachable"]
    assert "PULUMI_FLEET_FORCE=1" in refusal(fleet.destroy)
    monkeypatch.setenv("PULUMI_FLEET_FORCE", "1")
    fleet.destroy()
    assert "cannot be reached" in str(fleet.log)


def test_removing_the_old_name_of_a_host_whose_claim_had_aged_out_spares_its_new_claim(lab, fleet):
    a = lab.add("a")
    lab.alias("again", a)
    fleet.up(ssh_config=lab.login("a"))
    a.claim_file().unlink()
    fleet.up(ssh_config=lab.login("again"))
    assert lab.held("host") == {"a": "again"}
