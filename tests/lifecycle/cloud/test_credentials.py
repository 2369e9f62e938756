"""Whose account and region a fleet uses, and the keys that let people in to its nodes."""

import json
import os
import subprocess
from pathlib import Path

from fleet_provider.hosts.ssh.keys import generate_private_key, public_key
from tests.lifecycle.cloud.seen import launches, refusal, small, zones
from tests.support.deployment import Deployment

SECOND = "222222222222"


def _key(folder, name, text=None):
    path = folder / name
    path.write_text(text or generate_private_key())
    path.chmod(0o600)
    return path


def _public(path):
    return public_key(None, str(path), None)


def _admits(train, key):
    """By OpenSSH, which checks the node against the host key that the fleet saved."""
    (node,) = train.record.nodes
    known = key.with_name("known_hosts")
    known.write_text(f"[{node.hostname}]:{node.port} {node.host_keys[0]}\n")
    options = [
        "BatchMode=yes",
        "IdentitiesOnly=yes",
        "StrictHostKeyChecking=yes",
        f"UserKnownHostsFile={known}",
    ]
    command = ["ssh", "-F", os.devnull, "-i", key, "-p", str(node.port), *(f"-o{one}" for one in options)]
    result = subprocess.run([*command, f"ubuntu@{node.hostname}", "true"], capture_output=True, text=True)
    assert result.returncode == 0 or "Permission denied" in result.stderr, result.stderr
    return result.returncode == 0


def test_the_stacks_region_and_profile_beat_the_environment(sandbox):
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(
        f"[profile second]\naws_access_key_id=SANDBOX{SECOND}\naws_secret_access_key=profile-marker\n"
    )
    train = Deployment(config={"aws_region": "eu-west-1", "aws_profile": "second"})
    train.up(**small("aws"))
    assert [(one.account, one.region) for one in sandbox.aws.instances()] == [(SECOND, "eu-west-1")]
    assert "profile-marker" not in json.dumps(train.outputs)

    train.config["aws_region"] = "us-west-2"
    assert train.up(**small("aws")) != "replace"
    train.destroy()
    assert sandbox.leftovers() == []


def test_the_stacks_role_is_assumed_and_no_credential_is_saved(sandbox, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret-marker")
    train = Deployment(config={"aws_assume_role": {"role_arn": f"arn:aws:iam::{SECOND}:role/fleet"}})
    train.up(**small("aws"))
    assert [one.account for one in sandbox.aws.instances()] == [SECOND]
    saved = json.dumps(train.outputs)
    assert not any(word in saved for word in ("secret-marker", "SANDBOX1", "SANDBOX2", "SessionToken"))
    train.destroy()
    assert sandbox.leftovers() == []


def test_the_stacks_gcp_project_and_region_are_used_and_the_token_is_not_saved(sandbox):
    train = Deployment(config={"gcp_project": "team-b", "gcp_region": "europe-west4"})
    train.up(**small("gcp"))
    assert [(one.project, one.zone) for one in sandbox.gcp.instances()] == [("team-b", "europe-west4-a")]
    assert os.environ["GOOGLE_OAUTH_ACCESS_TOKEN"] not in json.dumps(train.outputs)


def test_with_no_region_configured_all_are_searched(sandbox, train, monkeypatch):
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    sandbox.faults.add(effect="no-quota", action="RunInstances", region="us-*")
    train.up(**small("aws"))
    assert zones(sandbox) == ["eu-west-1a"]


def test_with_no_backends_only_clouds_with_credentials_are_asked(sandbox, train, monkeypatch):
    monkeypatch.delenv("GOOGLE_OAUTH_ACCESS_TOKEN")
    train.preview(nodes=1)
    assert {call.service for call in sandbox.faults.calls} == {"aws"}
    assert "gcp" not in str(train.log)

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "pulumi-fleet check" in refusal(train.up, nodes=1)


def test_the_login_key_and_teammates_keys_rotate_in_place(sandbox, train, tmp_path):
    own, first, second = (_key(tmp_path, name) for name in ("own", "first-teammate", "second-teammate"))
    fleet = small("gcp", readiness="ssh")
    train.up(**fleet, authorized_keys=[_public(first)])
    generated = _key(tmp_path, "generated", train.outputs["private_key"])
    keys = (generated, own, first, second)
    assert [_admits(train, key) for key in keys] == [True, False, True, False]

    assert train.up(**fleet, authorized_keys=[_public(second)], login={"identity_file": str(own)}) == "update"
    assert [_admits(train, key) for key in keys] == [False, True, False, True]
    assert train.outputs["private_key"] is None
    assert own.read_text().splitlines()[2] not in json.dumps(train.outputs)
    assert len(launches(sandbox)) == 1


def test_a_node_that_is_down_during_a_change_of_keys_gets_them_when_it_is_back(sandbox, train, tmp_path):
    fleet, old, new = small("aws", readiness="ssh", nodes=2), _key(tmp_path, "old"), _key(tmp_path, "new")
    mate = _public(_key(tmp_path, "teammate"))
    train.up(**fleet, login={"identity_file": str(old)})
    up, down = (one.guest for one in sandbox.aws.instances())
    down.go_down()
    fleet |= {"login": {"identity_file": str(new)}, "authorized_keys": [mate]}
    train.up(**fleet)
    assert down.public_ip in str(train.log)
    down.come_back()
    train.refresh()
    assert train.up(**fleet) == "update"
    for guest in (up, down):
        assert set((guest.home / ".ssh/authorized_keys").read_text().splitlines()) == {_public(new), mate}


def test_a_key_file_that_cannot_be_read_fails_before_any_launch(sandbox, train, tmp_path):
    error = refusal(train.up, **small("aws", login={"identity_file": str(tmp_path / "absent")}))
    assert "absent" in error
    assert launches(sandbox) == []
