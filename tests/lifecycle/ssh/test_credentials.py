from tests.lifecycle.ssh.helpers import refusal
from tests.support.sshd import public_line


def test_a_new_key_is_saved_only_once_it_has_opened_every_host(lab, fleet, monkeypatch):
    a, b = lab.several("ab")
    fleet.up(ssh_config=lab.login("a", "b"))
    fleet_id, key = fleet.record.id, lab.new_key("next")
    login = lab.login("a", "b", identity_file=str(key))
    # The old key is at hand, and must not stand in for the new.
    monkeypatch.setenv("PULUMI_FLEET_IDENTITY_FILE", str(lab.identity_file))
    a.authorize(public_line(key))
    assert str(key) in refusal(fleet.up, ssh_config=login)
    b.authorize(public_line(key))
    assert fleet.up(ssh_config=login) == "update"
    assert fleet.record.id == fleet_id
    fleet.destroy()
    assert lab.leftovers() == []


def test_the_new_key_also_serves_to_remove_a_host_and_to_replace(lab, fleet):
    hosts = lab.several("ab")
    fleet.up(ssh_config=lab.login("a", "b"))
    for fields, action in (({}, "update"), ({"blocks": 2}, "replace")):
        key = lab.new_key(action)
        for host in hosts:
            host.authorize(public_line(key))
        assert fleet.up(ssh_config=lab.login("a", identity_file=str(key)), **fields) == action
        assert lab.held() == {"a": fleet.record.id}


def test_a_changed_host_key_is_flagged_and_blocks_a_delete_until_the_program_vouches_for_it(lab, fleet):
    _, b = lab.several("ab")
    fleet.up(ssh_config=lab.login("a", "b"))
    b.change_host_key()
    fleet.refresh()
    assert fleet.statuses == ["idle", "unreachable"]
    assert "This may be another machine" in fleet.instances[1]["reason"]
    assert "This may be another machine" in refusal(fleet.destroy)
    assert lab.claims().keys() == {"a", "b"}
    assert fleet.up(ssh_config=lab.login("a", {"hostname": "b", "host_key": b.host_key})) == "update"
    assert fleet.statuses == ["idle", "idle"]


def test_a_host_that_was_reinstalled_while_out_of_the_fleet_comes_back(lab, fleet):
    _, b = lab.several("ab")
    fleet.up(ssh_config=lab.login("a", "b"))
    fleet.up(ssh_config=lab.login("a"))
    b.change_host_key()
    fleet.up(ssh_config=lab.login("a", "b"))
    assert fleet.statuses == ["idle", "idle"]


def test_a_jump_host_changes_in_place_when_extended_and_a_dead_one_blocks_a_delete(lab, fleet):
    _, _, old, new = lab.several(["a", "b", "old", "new"])
    fleet.up(ssh_config=lab.login("a", "b", proxy_jump="old"))
    old.stop()
    assert "The jump host old" in refusal(fleet.destroy)
    wrong = lab.login("a", "b", proxy_jump={"hostname": "new", "host_key": old.host_key})
    assert "The host key of new" in refusal(fleet.up, updates="extended", ssh_config=wrong)
    assert fleet.up(updates="extended", ssh_config=lab.login("a", "b", proxy_jump="new")) == "update"
    logins = new.logins()
    fleet.destroy()
    assert (new.logins() - logins, lab.leftovers()) == (1, [])
