"""A renamed stack, or another backend, leaves two live fleets with one owner's name."""

import pytest

from tests.lifecycle.ssh.helpers import refusal
from tests.support.deployment import Deployment
from tests.support.one_command import Command

HOLDER = "belongs to the fleet lab-"


@pytest.mark.parametrize("settings", [{}, {"preflight": "off"}, {"adopt": True}])
def test_an_update_takes_no_host_from_a_fleet_of_the_same_owner(lab, fleet, settings):
    lab.several("ab")
    namesake = Deployment("lab")
    namesake.up(ssh_config=lab.login("b"))
    fleet.up(ssh_config=lab.login("a"))
    said = refusal(fleet.up, ssh_config=lab.login("a", "b"), **settings)
    assert f"b {HOLDER}" in said and "organization/tests/dev/lab" in said and "aliases" not in said
    assert lab.held() == {"a": fleet.record.id, "b": namesake.record.id}


def test_a_host_that_a_fleet_gave_up_is_no_sign_that_the_fleet_is_gone(lab, fleet):
    lab.several("ab")
    fleet.up(ssh_config=lab.login("a", "b"))
    fleet.up(ssh_config=lab.login("a"))
    assert f"a {HOLDER}" in refusal(Deployment("lab").up, ssh_config=lab.login("a", "b"))
    assert lab.held() == {"a": fleet.record.id}


def test_a_destroy_from_an_old_copy_of_the_state_frees_no_host_that_it_did_not_list(lab, fleet):
    lab.several("ab")
    fleet.up(ssh_config=lab.login("a"))
    copy = Deployment("lab")
    copy.outputs = fleet.outputs
    fleet.up(ssh_config=lab.login("a", "b"))
    copy.destroy()
    assert f"b {HOLDER}" in refusal(copy.up, ssh_config=lab.login("a", "b"))


@pytest.mark.parametrize("how", ["destroy", "replace"])
def test_a_host_that_was_down_when_its_fleet_ended_can_be_added_again(lab, fleet, how, tmp_path, monkeypatch):
    _, b = lab.several("ab")
    fleet.up(ssh_config=lab.login("a", "b"))
    b.stop()
    if how == "destroy":
        fleet.destroy()
    fleet.up(blocks=2, ssh_config=lab.login("a"))
    if how == "replace":
        fleet.up(ssh_config=lab.login("a"), blocks=1)
        monkeypatch.setenv("PULUMI_FLEET_STATE_DIR", str(tmp_path / "another computer"))
    b.start()
    assert fleet.up(blocks=2 if how == "destroy" else 1, ssh_config=lab.login("a", "b")) == "update"
    assert lab.held() == dict.fromkeys("ab", fleet.record.id)


def test_two_fleets_of_one_program_cannot_list_one_host(lab, fleet):
    _, b, _ = lab.several("abc")
    lab.alias("bee", b)
    fleet.up(name="first", ssh_config=lab.login("a"))
    command = Command(preview=True)
    command.plan(fleet, name="first", ssh_config=lab.login("a", "b"))
    for name in ("b", "bee"):
        said = refusal(lambda host=name: command.plan(Deployment(host), ssh_config=lab.login(host, "c")))
        assert f"{name} is also listed by first" in said
    assert command.plan(Deployment("third"), ssh_config=lab.login("c")) == "create"
