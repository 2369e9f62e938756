"""`users` on the sandbox's rack, whose `useradd` is a stand-in. tests/slurm has the real one."""

import asyncio
import os
import subprocess

import pytest

from fleet_provider.actions.release import release_host
from fleet_provider.spec import load_spec
from tests.lifecycle.ssh.helpers import refusal
from tests.support.deployment import Deployment, Transcript
from tests.support.sshd import public_line, write_key


class Team:
    def __init__(self, folder):
        self.files = {name: write_key(folder / name, "ed25519") for name in ("dev1", "dev2")}

    def on(self, hosts, names, **fields):
        users = {name: public_line(self.files[name]) for name in names}
        return {"ssh_config": {"hosts": hosts}, "users": users} | fields

    def enters(self, name, host, command="true"):
        config = os.environ["PULUMI_FLEET_SSH_CONFIG"]
        login = ["ssh", "-F", config, "-oBatchMode=yes", "-i", self.files[name], f"{name}@{host}", command]
        return subprocess.run(login, capture_output=True, stdin=subprocess.DEVNULL).returncode == 0


@pytest.fixture
def team(sandbox, tmp_path):
    return Team(tmp_path)


def open_accounts(sandbox):
    marks = {name: host.root.glob("etc/pulumi-fleet/users/open/*") for name, host in sandbox.rack.items()}
    return sorted(f"{mark.name}@{name}" for name in marks for mark in marks[name])


def test_accounts_follow_the_users_and_the_hosts(sandbox, fleet, team):
    fleet.up(**team.on(["gpu1", "gpu2"], ["dev1", "dev2"]))
    assert team.enters("dev2", "gpu1", "echo kept >file; ! sudo true")
    assert fleet.preview(**team.on(["gpu1", "gpu3"], ["dev1"])) == "update"
    assert "loses access: dev2" in str(fleet.log)
    fleet.up(**team.on(["gpu1", "gpu3"], ["dev1"]))
    assert open_accounts(sandbox) == ["dev1@gpu1", "dev1@gpu3"]
    assert not team.enters("dev2", "gpu1")
    assert not team.enters("dev1", "gpu2")
    assert fleet.up(**team.on(["gpu1"], ["dev1", "dev2"], env={"NEW": "1"})) == "replace"
    assert team.enters("dev2", "gpu1", "grep kept file")
    locks = [line for line in sandbox.rack["gpu1"].command_log if line.startswith("usermod -e 1")]
    assert [line.split()[-1] for line in locks] == ["dev2"]
    fleet.destroy()
    assert "accounts of dev1, dev2 are locked" in str(fleet.log)
    assert open_accounts(sandbox) == []


def test_a_preview_names_a_lack_of_sudo_and_what_is_taken(sandbox, fleet, team):
    sandbox.rack["gpu1"].refuse_sudo()
    with (sandbox.rack["gpu2"].root / "etc/passwd").open("a") as file:
        file.write("dev1:x:1400:1400::/home/dev1:/bin/sh\nother:x:1500:1500::/home/other:/bin/sh\n")
    fields = team.on(["gpu1", "gpu2"], ["dev1", "dev2"])
    fields["users"]["dev2"] = {"keys": fields["users"]["dev2"], "uid": 1500}
    said = refusal(fleet.preview, **fields)
    assert "On gpu1, `users` needs sudo" in said
    assert "On gpu2, there is an account dev1 that we did not make" in said
    assert "On gpu2, the id 1500 belongs to other" in said
    assert not any((host.root / "etc/pulumi-fleet").exists() for host in sandbox.rack.values())


def test_a_failed_create_locks_its_accounts_but_not_those_of_a_fleet_that_it_was_adopting(
    sandbox, fleet, team
):
    (sandbox.rack["gpu2"].root / "home/dev2").mkdir(parents=True)
    (sandbox.rack["gpu2"].root / "home/dev2/.ssh").write_text("a file in the place of a folder")
    both = team.on(["gpu1", "gpu2"], ["dev1", "dev2"])
    assert "On gpu2, cannot set the keys of dev2" in refusal(fleet.up, **both)
    assert open_accounts(sandbox) == []
    fleet.up(**team.on(["gpu1", "gpu2"], ["dev1"]))
    adopter = Deployment("lab")
    assert "the account dev1, which `users` lacks" in refusal(adopter.up, **both | {"users": {}}, adopt=True)
    assert "cannot set the keys of dev2" in refusal(adopter.up, **both, adopt=True)
    assert open_accounts(sandbox) == ["dev1@gpu1", "dev1@gpu2"]
    fleet.destroy()
    assert open_accounts(sandbox) == []


def test_a_host_that_is_down_catches_up_and_release_locks_one_that_left_while_down(sandbox, fleet, team):
    fleet.up(**team.on(["gpu1", "gpu2", "gpu3"], ["dev1"]))
    for name in ("gpu2", "gpu3"):
        sandbox.rack[name].go_down()
    fields = team.on(["gpu1", "gpu2"], ["dev2"])
    fleet.up(**fields)
    assert open_accounts(sandbox) == ["dev1@gpu2", "dev1@gpu3", "dev2@gpu1"]
    for name in ("gpu2", "gpu3"):
        sandbox.rack[name].come_back()
    fleet.refresh()
    assert fleet.up(**fields) == "update"
    asyncio.run(release_host(load_spec({"ssh_config": {"hosts": "gpu3"}}), Transcript(), None, force=True))
    assert open_accounts(sandbox) == ["dev2@gpu1", "dev2@gpu2"]
