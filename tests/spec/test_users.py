"""The field `users`, and what a plan says of it."""

import subprocess

import pytest

from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.preview.access import access_changes, access_facts, reused_ids
from fleet_provider.spec import UNKNOWN, SpecError, compare, dump_spec, load_spec, user_id
from tests.support.sshd import public_line, write_key

ONE = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB"
TWO = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgIC"
DEV1_ID = 2111098091
CLOUD, RACK = {"nodes": 1}, {"ssh_config": {"hosts": ["ops@gpu1"]}}


def lines(old, new, secrets=()):
    return [f"{label}: {text}" for label, text in access_facts(access_changes(old, new, secrets))]


@pytest.mark.parametrize("fleet", [CLOUD, RACK])
def test_users_change_in_place_and_their_absence_is_no_change(fleet):
    bare, short = load_spec(fleet), load_spec(fleet | {"users": {"dev1": ONE}})
    assert compare(short, load_spec(fleet | {"users": {"dev1": {"keys": [ONE]}}})).action == "none"
    assert compare(bare, short).action == compare(short, bare).action == "update"
    assert load_spec(dump_spec(short)) == short
    assert "users" not in dump_spec(bare)
    assert fingerprint(load_spec(fleet | {"users": {}})) == fingerprint(bare)


def test_a_derived_id_never_changes():
    users = load_spec(CLOUD | {"users": {"dev1": ONE, "dev2": {"keys": TWO, "uid": 1500}}}).users
    assert [user_id(*entry) for entry in users.items()] == [DEV1_ID, 1500]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (CLOUD | {"users": {"root": ONE}}, "users.root: is the name of an account or group of the system"),
        (CLOUD | {"users": {"-rf": ONE}}, "with a letter first"),
        (CLOUD | {"users": {"dev1\n": ONE}}, "with a letter first"),
        (CLOUD | {"users": {"dev1": []}}, "is empty"),
        (CLOUD | {"users": {"dev1": f"{ONE}\n{TWO}"}}, "one OpenSSH public key"),
        (CLOUD | {"users": {"dev1": {"keys": ONE, "uid": 0}}}, "must be from 1000"),
        (CLOUD | {"users": {"dev1": {"keys": ONE, "uid": 1000}}}, "the image's own login"),
        (CLOUD | {"users": {"dev1": ONE, "dev2": {"keys": TWO, "uid": DEV1_ID}}}, "same user id as dev1"),
        (CLOUD | {"users": {"dev1": ONE}, "login": {"user": "dev1"}}, "logs in as dev1"),
        (RACK | {"users": {"ops": ONE}}, "logs in as ops"),
    ],
)
def test_what_is_refused(fields, words):
    with pytest.raises(SpecError, match=words):
        load_spec(fields)


def test_a_leavers_id_is_not_given_to_a_newcomer():
    old, new = (load_spec(RACK | {"users": {name: {"keys": ONE, "uid": 1500}}}) for name in ("dev1", "dev2"))
    assert "dev2 would get the user id of dev1" in next(reused_ids(old, new))
    assert not list(reused_ids(old, old))


def test_the_plan_names_who_gains_and_loses_access_and_sudo():
    old = {"users": {"dev1": {"keys": ONE, "sudo": True}, "dev2": TWO, "dev3": ONE}}
    new = {"users": {"dev1": f"{ONE} renamed", "dev3": {"keys": ONE, "sudo": True}, "dev4": TWO}}
    assert lines(old, new) == [
        "loses sudo: dev1",
        "loses access: dev2 (their sessions and jobs end; their files stay)",
        "gains sudo: dev3",
        "gains access: dev4",
    ]
    assert lines(old, {"users": UNKNOWN}) == []
    assert lines({"users": {"dev2": TWO}}, {}) == [lines(old, new)[1]]


def test_the_plan_names_a_swapped_key_as_ssh_keygen_does(tmp_path):
    file = write_key(tmp_path / "key", "ed25519")
    key = f"{' '.join(public_line(file).split()[:2])} dev1@laptop"
    listing = subprocess.run(
        ["ssh-keygen", "-lf", "-"], input=key, capture_output=True, text=True, check=True
    )
    digest = listing.stdout.split()[1]
    old, new = ({"users": {"dev1": each}, "authorized_keys": [each]} for each in (key, f"{ONE} dev1@laptop"))
    assert lines(old, new)[:2] == [
        f"loses key: dev1, dev1@laptop ({digest})",
        f"loses access: as the fleet's login, with sudo, the key dev1@laptop ({digest})",
    ]
    assert [line.partition(":")[0] for line in lines(old, new)[2:]] == ["gains key", "gains access"]
    assert lines(old, new, secrets=[key])[0] == f"loses key: dev1, {digest}"
