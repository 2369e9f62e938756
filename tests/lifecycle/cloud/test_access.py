"""Who can log in to a cloud fleet's nodes, as people join and leave and the fleet's key rotates."""

import asyncio
import json
import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from fleet_provider.actions.remote import run_on_nodes
from fleet_provider.actions.source import FleetSource
from fleet_provider.hosts.ssh.keys import generate_private_key, public_key
from fleet_provider.lifecycle.cloud.power.start import start
from fleet_provider.lifecycle.cloud.power.stop import remove
from fleet_provider.lifecycle.cloud.read import open_tracker
from fleet_provider.lifecycle.cloud.resize import grow
from fleet_provider.lifecycle.import_fleet import find
from fleet_provider.lifecycle.observe import locate
from fleet_provider.spec import SpecError
from pulumi_fleet import Client
from tests.lifecycle.cloud.seen import LAUNCH, both_clouds, launches, refusal, small
from tests.support.commands import pulumi_fleet, share
from tests.support.deployment import Deployment, Transcript
from tests.support.polling import eventually
from tests.support.power import Fleet
from tests.support.writers import copy_of, power

BEHIND = "may still allow access that was taken away"
slow = pytest.mark.skipif(not os.environ.get("ALL_ACCESS_TESTS"), reason="`make test-access` runs it")


@dataclass(frozen=True)
class Person:
    user: str
    key: Path

    @property
    def public(self):
        return public_key(None, str(self.key), None)


@pytest.fixture
def person(tmp_path):
    def make(user, text=None):
        path = tmp_path / f"key-{len(list(tmp_path.glob('key-*')))}"
        path.write_text(text or generate_private_key())
        path.chmod(0o600)
        return Person(user, path)

    return make


def accounts(*people, sudo=()):
    return {one.user: {"keys": [one.public], "sudo": one in sudo} for one in people}


def team(cloud, **fields):
    return Fleet(small(cloud, readiness="ssh", nodes=2, updates="extended", name="train") | fields)


def located(fleet):
    return asyncio.run(locate(fleet.record, Transcript()))


def admits(fleet, one):
    """Whether each running node lets plain OpenSSH in."""

    def ssh(node):
        known = one.key.with_name("known_hosts")
        known.write_text(f"[{node.hostname}]:{port} {node.host_keys[0]}\n")
        options = ["BatchMode=yes", "IdentitiesOnly=yes", f"UserKnownHostsFile={known}"]
        command = ["ssh", "-F", os.devnull, "-i", one.key, "-p", str(port), *(f"-o{o}" for o in options)]
        done = subprocess.run(
            [*command, f"{one.user}@{node.hostname}", "true"], capture_output=True, text=True
        )
        assert done.returncode == 0 or "Permission denied" in done.stderr, done.stderr
        return done.returncode == 0

    port = fleet.record.nodes[0].port if fleet.record.spec.readiness == "ssh" else _sandbox_port()
    return [ssh(node) for node in located(fleet).nodes if node.is_running]


def _sandbox_port():
    asked = ["ssh", "-G", "-F", os.environ["PULUMI_FLEET_SSH_CONFIG"], "127.0.0.2"]
    return dict(line.partition(" ")[::2] for line in subprocess.check_output(asked, text=True).splitlines())[
        "port"
    ]


def start_from_console(sandbox, fleet, num):
    tracker = asyncio.run(open_tracker(fleet.record, fleet.record.desired))
    machine = tracker.machines[fleet.instances[num]["instance_id"]]
    assert not tracker.clouds[machine.backend].start([machine])
    eventually(lambda: located(fleet).nodes[num].is_healthy and fleet.guest(sandbox, num).booted)


def error_of_exec(file, one, num):
    source = FleetSource(from_file=file, user=one.user, identity_file=one.key)
    running = run_on_nodes(source, f"train:{num}", ["true"], Transcript(), timeout=None, sink=None)
    return asyncio.run(running)[0].error


def grown(fleet):
    return asyncio.run(grow(fleet.record, 1, Transcript(), lambda _: True))


@both_clouds
def test_a_leaver_is_locked_out_of_a_running_node_at_once_and_of_a_stopped_one_at_its_start(
    sandbox, person, cloud
):
    stays, leaves, joins, shares = map(person, ("dev1", "dev2", "dev3", "ubuntu"))
    setup = 'getent passwd dev2 && touch "$HOME/saw-dev2"'
    fleet = team(cloud, users=accounts(stays, leaves), authorized_keys=[shares.public], setup=setup)
    assert admits(fleet, leaves) == admits(fleet, shares) == [True, True]
    assert (fleet.guest(sandbox, 0).home / "saw-dev2").exists()
    fleet.stop(1)

    after = fleet.fields | {"users": accounts(stays, joins), "authorized_keys": []}
    assert fleet.preview(**after) == "update" and "train-1 cannot lose access now" in str(fleet.log)
    fleet.up(**after)
    assert f"train-1 {BEHIND} (dev2, a removed key)" in str(fleet.log)
    assert [admits(fleet, one) for one in (stays, joins, leaves, shares)] == [
        [True],
        [True],
        [False],
        [False],
    ]
    calls = len(sandbox.faults.calls)
    assert fleet.preview(**after) == "none" and BEHIND in str(fleet.log)
    assert len(sandbox.faults.calls) == calls

    fleet.start()
    assert admits(fleet, leaves) == admits(fleet, shares) == [False, False]
    assert admits(fleet, stays) == admits(fleet, joins) == [True, True]
    fleet.refresh()
    fleet.up(**after)
    assert BEHIND not in str(fleet.log) and len(launches(sandbox)) == 1


@slow
def test_a_node_started_from_the_console_loses_the_access_before_any_login(sandbox, person, tmp_path):
    plain, admin, leaves = map(person, ("dev1", "dev2", "dev3"))
    fleet = team("aws", users=accounts(plain, admin, leaves, sudo=[admin]))
    old = share(tmp_path / "old.json", fleet, private_keys=False)
    fleet.stop(1)
    fleet.up(**fleet.fields | {"users": accounts(plain, admin, sudo=[admin])})
    new = share(tmp_path / "new.json", fleet, private_keys=False)
    start_from_console(sandbox, fleet, 1)

    assert error_of_exec(old, plain, 0) is None
    assert "it is old" in error_of_exec(old, admin, 1)
    assert "has yet to lose access" in error_of_exec(new, leaves, 1)
    assert "needs sudo" in error_of_exec(new, plain, 1)
    assert admits(fleet, leaves) == [False, True]
    assert fleet.seen() == ["idle", "degraded"]

    assert error_of_exec(new, admin, 1) is None
    assert admits(fleet, leaves) == [False, False]
    assert error_of_exec(old, plain, 1) is None
    assert fleet.seen() == ["idle", "idle"]


@slow
def test_a_removed_key_gets_no_session_on_the_node_that_it_reaches_first(sandbox, person, tmp_path):
    leaves = person("ubuntu")
    fleet = team("gcp", authorized_keys=[leaves.public])
    fleet.guest(sandbox, 1).go_down()
    fleet.up(**fleet.fields | {"authorized_keys": []})
    assert fleet.statuses == ["idle", "unreachable"] and BEHIND in str(fleet.log)
    fleet.guest(sandbox, 1).come_back()
    assert "refused" in error_of_exec(share(tmp_path / "new.json", fleet, private_keys=False), leaves, 1)
    assert admits(fleet, leaves) == [False, False]


@slow
def test_a_job_goes_to_a_node_that_is_back_only_once_it_has_lost_the_access(sandbox, person, tmp_path):
    stays, leaves = person("dev1"), person("dev2")
    fleet = team("aws", nodes=1, users=accounts(stays, leaves))
    fleet.stop()
    fleet.up(**fleet.fields | {"users": accounts(stays)})
    start_from_console(sandbox, fleet, 0)
    file = share(tmp_path / "new.json", fleet)
    assert BEHIND in pulumi_fleet("status", "--from", file, code=3).stderr
    assert "done" in pulumi_fleet("run", "--from", file, "--", "echo", "done").stdout
    assert admits(fleet, leaves) == [False]


@slow
def test_a_clients_tunnel_to_a_node_that_is_back_comes_after_the_removal(sandbox, person, tmp_path):
    stays, leaves = person("dev1"), person("dev2")
    fleet = team("aws", nodes=1, users=accounts(stays, leaves))
    fleet.stop()
    fleet.up(**fleet.fields | {"users": accounts(stays)})
    start_from_console(sandbox, fleet, 0)
    file = share(tmp_path / "new.json", fleet)
    with Client(from_file=file, user="dev2", identity_file=leaves.key) as client:
        refusal(client.endpoints, target="train", port=8080, forward=True)
        assert admits(fleet, leaves) == [True]
    with Client(from_file=file) as client:
        assert client.endpoints("train", port=8080, forward=True)
    assert admits(fleet, leaves) == [False]


@slow
def test_a_host_that_comes_back_by_itself_loses_the_access_before_a_copy(sandbox, person, tmp_path):
    leaves, hosts = person("dev1"), {"name": "train", "ssh_config": {"hosts": ["gpu1", "gpu2"]}}
    fleet = Fleet(hosts, users=accounts(leaves))
    old = share(tmp_path / "old.json", fleet)
    sandbox.guests["gpu2"].go_down()
    assert fleet.up(**hosts) == "update" and f"train-1 {BEHIND} (dev1)" in str(fleet.log)
    sandbox.guests["gpu2"].come_back()
    assert "refused" in error_of_exec(old, leaves, 0) and error_of_exec(old, leaves, 1) is None

    pulumi_fleet("cp", "--from", share(tmp_path / "new.json", fleet), old, "train:1:copy")
    assert "refused" in error_of_exec(old, leaves, 1)
    fleet.refresh()
    fleet.up(**hosts)
    assert fleet.up(**hosts) == "none" and not fleet.log.warnings


@pytest.mark.parametrize("failure", ["launch", "plan"])
@slow
def test_an_update_that_fails_takes_the_access_and_its_old_state_cannot_put_it_back(
    sandbox, person, failure, monkeypatch, tmp_path
):
    stays, leaves = person("dev1"), person("dev2")
    fleet = team("aws", nodes="2..4", users=accounts(stays, leaves))
    fleet.stop(1)
    after = fleet.fields | {"users": accounts(stays)}
    if failure == "launch":
        sandbox.faults.add(effect="no-capacity", action=LAUNCH["aws"])
        broken = after | {"nodes": "3..4"}
    else:
        broken = after | {"blocks": 7}
        assert fleet.preview(**broken) == "update" and "change nothing else, and fail" in str(fleet.log)
    refusal(fleet.up, **broken)
    sandbox.faults.clear()
    assert admits(fleet, leaves) == [False] and BEHIND in str(fleet.log)

    monkeypatch.setenv("PULUMI_FLEET_STATE_DIR", str(tmp_path / "another-computer"))
    assert "Access to train has changed" in refusal(lambda: grown(fleet))
    assert "stopped again" in refusal(fleet.start)
    assert admits(fleet, leaves) == [False]

    fleet.up(**after)
    fleet.start()
    grown(fleet)
    assert (admits(fleet, leaves), admits(fleet, stays)) == ([False] * 3, [True] * 3)


@slow
def test_a_program_that_takes_a_failed_change_back_gets_its_users_and_keys_back(sandbox, person):
    leaves, joins = person("dev1"), person("ubuntu")
    fleet = team("gcp", nodes=1, users=accounts(leaves))
    sandbox.faults.add(effect="no-capacity", action=LAUNCH["gcp"])
    refusal(fleet.up, **fleet.fields | {"users": {}, "authorized_keys": [joins.public], "nodes": 2})
    assert (admits(fleet, leaves), admits(fleet, joins)) == ([False], [True])
    assert fleet.up(**fleet.fields) == "update"
    assert (admits(fleet, leaves), admits(fleet, joins)) == ([True], [False])
    assert fleet.up(**fleet.fields) == "none"


@slow
def test_a_user_whom_only_a_failed_update_added_is_locked_out_by_the_next(sandbox, person):
    joins, fleet = person("dev1"), team("aws", nodes=1, readiness="cloud")
    sandbox.faults.add(effect="no-capacity", action=LAUNCH["aws"])
    refusal(fleet.up, **fleet.fields | {"users": accounts(joins), "nodes": 2})
    assert admits(fleet, joins) == [True]
    fleet.up(**fleet.fields)
    assert admits(fleet, joins) == [False]


@slow
def test_a_release_that_would_forget_a_removal_refuses_the_state_until_no_node_is_behind(sandbox, person):
    def version():
        return json.loads(fleet.outputs["record"])["format"]

    fleet = team("aws", nodes=1, authorized_keys=[person("ubuntu").public])
    assert version() == 1
    fleet.stop()
    fleet.up(**fleet.fields | {"authorized_keys": []})
    assert version() > 1
    fleet.start()
    fleet.refresh()
    assert version() == 1


@slow
def test_a_refused_replace_says_who_keeps_access(sandbox, person):
    stays, leaves = person("dev1"), person("dev2")
    fleet = team("aws", nodes=1, users=accounts(stays, leaves))
    broken = fleet.fields | {"instance_types": ["m7i.large"], "resources": {"gpu": "H100:8"}}
    refusal(fleet.up, **broken)
    assert "keep their access" not in str(fleet.log)
    refusal(fleet.up, **broken | {"users": accounts(stays)})
    assert "keep their access: dev2." in str(fleet.log)


@slow
def test_an_old_state_starts_a_node_that_has_caught_up_and_changes_no_user(sandbox, person):
    stays, leaves = person("dev1"), person("dev2")
    fleet = team("gcp", nodes=1, users=accounts(leaves), env={"A": "1"})
    fleet.stop()
    fleet.up(**fleet.fields | {"env": {"A": "2"}})
    old = copy_of(fleet)
    fleet.start()
    fleet.up(**fleet.fields | {"users": accounts(stays)})
    fleet.stop()
    assert old.record.nodes[0].needs_repair
    power(old.record, start)
    assert (admits(fleet, leaves), admits(fleet, stays)) == ([False], [True])


@slow
def test_without_a_login_a_node_makes_its_accounts_at_boot_before_setup(sandbox, person):
    stays, leaves = person("dev1"), person("dev2")
    fleet = Fleet(small("aws", users=accounts(stays, leaves), setup="getent passwd dev1"))
    assert not [call for call in sandbox.faults.calls if call.service == "ssh"]
    assert admits(fleet, leaves) == [True]
    fleet.stop()
    fleet.up(**fleet.fields | {"users": accounts(stays)})
    fleet.start()
    assert (admits(fleet, leaves), admits(fleet, stays)) == ([False], [True])


@pytest.mark.parametrize("readiness", ["ssh", "cloud"])
@slow
def test_a_node_that_cannot_make_an_account_fails_the_create(sandbox, person, readiness):
    fields = small("aws", readiness=readiness, users=accounts(person("dev1")))

    def take_the_name(call, moment):
        if (call.action, moment) == (LAUNCH["aws"], "after"):
            (sandbox.aws.instances()[0].guest.root / "etc/group").write_text("dev1:x:5:\n")

    with sandbox.faults.watch(take_the_name):
        error = refusal(Deployment().up, **fields)
    assert "did not get its users" in error and "a group dev1 that we did not make" in error
    assert sandbox.leftovers() == []


@slow
def test_an_adoption_sets_the_keys_of_its_own_program_and_locks_no_account(sandbox, person):
    own, leaves, joins = map(person, ("ubuntu", "dev1", "dev1"))
    fleet = team("aws", users=accounts(leaves), login={"identity_file": str(own.key)})
    fleet.stop(1)
    fleet.outputs = None
    lacking = fleet.fields | {"users": {}, "adopt": True}
    assert "has the account dev1, which `users` lacks" in refusal(fleet.preview, **lacking)
    assert "has the account dev1" in refusal(fleet.up, **lacking | {"preflight": "off"})
    fleet.up(**fleet.fields | {"users": accounts(joins), "adopt": True})
    assert (admits(fleet, leaves), admits(fleet, joins)) == ([False], [True])
    assert f"train-1 {BEHIND}" in str(fleet.log)
    fleet.start()
    assert (admits(fleet, leaves), admits(fleet, joins)) == ([False, False], [True, True])


@slow
def test_a_heal_gives_the_new_node_todays_users_and_an_import_finds_no_node_behind(sandbox, person):
    own, stays, leaves = map(person, ("ubuntu", "dev1", "dev2"))
    fleet = team("aws", users=accounts(stays, leaves), login={"identity_file": str(own.key)})
    fleet.do(remove, 1, force=False)
    fleet.refresh()
    fleet.up(**fleet.fields | {"users": accounts(stays)})
    assert (admits(fleet, stays), admits(fleet, leaves)) == ([True, True], [False, False])
    assert fleet.seen() == ["idle", "idle"]

    desired = fleet.record.desired
    found = asyncio.run(find(replace(desired, spec=desired.spec.model_copy(update={"users": {}}))))
    assert not found.is_as_applied and not any(node.is_behind for node in found.record.nodes)


@slow
def test_the_generated_key_rotates_while_a_node_is_stopped(sandbox, person):
    fleet = team("gcp")
    first = person("ubuntu", fleet.outputs["private_key"])
    fleet.stop(1)
    rotated = fleet.fields | {"login": {"key_version": 2}}
    assert fleet.up(**rotated) == "update"
    second = person("ubuntu", fleet.outputs["private_key"])
    assert (admits(fleet, first), admits(fleet, second)) == ([False], [True])
    assert "PRIVATE KEY" not in share(first.key.with_name("file"), fleet, private_keys=False).read_text()

    fleet.start()
    assert (admits(fleet, first), admits(fleet, second)) == ([False, False], [True, True])
    fleet.refresh()
    assert fleet.record.keys.former == ()
    fleet.up(**rotated | {"tags": {"team": "ml"}})
    assert fleet.outputs["private_key"] == second.key.read_text()
    anchor = asyncio.run(open_tracker(fleet.record, fleet.record.desired)).resources.anchors[0]
    assert anchor.progress.salt == ""


@pytest.mark.parametrize("then", ["finish", "take back", "destroy"])
@slow
def test_a_rotation_that_fails_after_the_old_key_has_gone_locks_nobody_out(
    sandbox, person, then, monkeypatch, tmp_path
):
    fleet = team("aws", nodes=1)
    first = person("ubuntu", fleet.outputs["private_key"])
    rotated = fleet.fields | {"login": {"key_version": 2}}
    sandbox.faults.add(effect="no-capacity", action=LAUNCH["aws"])
    refusal(fleet.up, **rotated | {"nodes": 2})
    assert admits(fleet, first) == [False]

    monkeypatch.setenv("PULUMI_FLEET_STATE_DIR", str(tmp_path / "another-computer"))
    if then == "destroy":
        fleet.destroy()
        assert sandbox.leftovers() == [] and not fleet.log.warnings
        return
    if then == "take back":
        assert fleet.seen() == ["idle"]
    assert fleet.up(**rotated if then == "finish" else fleet.fields) == "update"
    assert admits(fleet, person("ubuntu", fleet.outputs["private_key"])) == [True]
    assert admits(fleet, first) == [False]


def test_a_key_of_ones_own_has_no_version(train, person):
    with pytest.raises(SpecError, match="is for the generated key"):
        train.preview(**small("aws", login={"identity_file": str(person("ubuntu").key), "key_version": 2}))
