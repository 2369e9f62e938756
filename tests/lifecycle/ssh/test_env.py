import subprocess

from tests.lifecycle.ssh.helpers import refusal


def value_on(host, name):
    script = f'. "$0" && printf %s "${name}"'
    return subprocess.run(
        ["/bin/sh", "-c", script, host.env_file], env={}, capture_output=True
    ).stdout.decode()


def test_a_value_arrives_as_text_on_every_host_and_leaves_with_it(lab, fleet):
    a, b = lab.several("ab")
    text = 'it\'s $(echo run) `too` \\ "é"\nand more\n'
    fleet.up(env={"TEXT": text}, ssh_config=lab.login("a"))
    fleet.up(env={"TEXT": text}, ssh_config=lab.login("a", "b"))
    assert value_on(a, "TEXT") == value_on(b, "TEXT") == text
    fleet.destroy()
    assert lab.leftovers() == []


def test_a_bare_name_follows_the_environment_in_place_and_keeps_its_value_where_unset(
    lab, fleet, monkeypatch
):
    a, b = lab.several("ab")
    assert "takes HUB_TOKEN from where Pulumi runs" in refusal(
        fleet.up, env=["HUB_TOKEN"], ssh_config=lab.login("a")
    )
    for value, action in (("first", "create"), ("first", "none"), ("second", "update")):
        monkeypatch.setenv("HUB_TOKEN", value)
        assert fleet.up(env=["HUB_TOKEN"], ssh_config=lab.login("a")) == action
        assert value_on(a, "HUB_TOKEN") == value
    monkeypatch.delenv("HUB_TOKEN")
    assert fleet.up(env=["HUB_TOKEN"], ssh_config=lab.login("a")) == "none"
    assert fleet.up(env=["HUB_TOKEN"], blocks=2, ssh_config=lab.login("a", "b")) == "replace"
    assert value_on(a, "HUB_TOKEN") == value_on(b, "HUB_TOKEN") == "second"


def test_a_host_that_missed_a_new_env_gets_it_once_a_refresh_has_found_it(lab, fleet):
    a, b = lab.several("ab")
    fields = {"updates": "extended", "ssh_config": lab.login("a", "b")}
    fleet.up(env={"A": "old"}, **fields)
    b.stop()
    assert fleet.up(env={"A": "new"}, **fields) == "update"
    assert "b misses this update" in str(fleet.log)
    b.start()
    assert (value_on(a, "A"), value_on(b, "A")) == ("new", "old")
    fleet.refresh()
    assert [fleet.up(env={"A": "new"}, **fields) for _ in range(2)] == ["update", "none"]
    assert value_on(b, "A") == "new"
    fleet.up(**fields)
    assert not a.env_file.exists()
