import json
import stat

from tests.support.sshd import public_line

PASSPHRASE, WRONG_PASSPHRASE, TOKEN = "marker-passphrase", "marker-wrong", "marker-token"


def nodes(stack):
    return [
        (node["num"], node["hostname"], node["status"])
        for node in stack.fleets()["lab"]["outputs"]["instances"]
    ]


def test_an_ssh_fleet_is_created_changed_in_place_and_destroyed_and_shows_no_secret(new_stack, lab):
    stack, printed = new_stack(), []
    a, b, c = lab.several("abc")
    locked = lab.new_key("locked", passphrase=PASSPHRASE)

    def declare(*hosts, **login):
        stack.declare(
            lab={"placement": "cluster", "env": {"TOKEN": TOKEN}, "ssh_config": lab.login(*hosts, **login)}
        )

    def run(command, *options, **expecting):
        printed.extend([output := command("--diff", *options, **expecting), stack.state_file.read_text()])
        return output

    declare("a", "b")
    assert "claims: a, b" in run(stack.preview)
    assert lab.leftovers() == []
    run(stack.up)
    fleet_id = stack.fleets()["lab"]["id"]
    assert nodes(stack) == [(0, "a", "idle"), (1, "b", "idle")]
    assert lab.held() == {"a": fleet_id, "b": fleet_id}
    assert TOKEN in a.env_file.read_text()
    assert stat.S_IMODE(a.env_file.stat().st_mode) == 0o600

    # Another order is no change, and costs no login.
    a.run_container("lab", "training")
    logins = lab.logins()
    declare("b", "a")
    run(stack.up, "--expect-no-changes")
    assert lab.visited_since(logins) == set()

    declare("b", "c", "a")
    run(stack.up)
    assert lab.visited_since(logins) == {"c"}
    assert lab.held("num") == {"a": 0, "b": 1, "c": 2}

    logins = lab.logins()
    declare("c", "a")
    run(stack.up)
    assert lab.visited_since(logins) == {"b"}
    assert list(b.directory.iterdir()) == []

    # The hosts no longer accept the old key.
    for host in (a, c):
        host.authorize(public_line(locked))
    declare("a", "c", private_key=locked.read_text(), passphrase=WRONG_PASSPHRASE)
    assert "passphrase" in run(stack.up, fails=True)
    declare("a", "c", private_key=locked.read_text(), passphrase=PASSPHRASE)
    run(stack.up)
    assert lab.held() == {"a": fleet_id, "c": fleet_id}

    c.stop()
    assert "is unreachable" in run(stack.refresh)
    assert nodes(stack) == [(0, "a", "busy"), (2, "c", "unreachable")]
    c.start()
    a.stop_containers()
    run(stack.refresh)
    assert nodes(stack) == [(0, "a", "idle"), (2, "c", "idle")]

    printed.append(json.dumps(stack.export()))
    run(stack.destroy)
    assert (stack.fleets(), lab.leftovers()) == ({}, [])
    assert [host.sudo_calls() for host in (a, b, c)] == [[], [], []]
    for secret in (PASSPHRASE, WRONG_PASSPHRASE, TOKEN, locked.read_text().splitlines()[2]):
        assert [text for text in printed if secret in text] == []
