"""Each credential setting of the stack is followed or refused by name, for as long as the fleet lives."""

import json
import os
import re
from pathlib import Path

import pytest

from fleet_provider.lifecycle.store.shared_record import read_shared, shared_form
from fleet_provider.planning.stack_config import KEYS, settings_in
from fleet_sandbox.aws.services import WEB_IDENTITY_TOKEN
from tests.lifecycle.cloud.seen import SMALL, changes, refusal, small
from tests.support.deployment import Deployment

FIRST, SECOND = "111111111111", "222222222222"
ROLES = {account: f"arn:aws:iam::{account}:role/fleet" for account in (FIRST, SECOND)}
AWS, GCP = small("aws"), small("gcp")


def config(values, providers=()):
    """The settings as a program passes them. The engine gives it every value as text."""
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
    return settings_in(texts.get, providers)


def keys(account, secret="secret-marker"):
    return {"aws:accessKey": f"SANDBOX{account}", "aws:secretKey": secret}


def accounts(sandbox):
    return [vm.account for vm in sandbox.aws.instances()] + [vm.project for vm in sandbox.gcp.instances()]


def drop_credentials(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_OAUTH_ACCESS_TOKEN"):
        monkeypatch.delenv(name)


def released(fields):
    """A fleet that the environment's credentials made, saved without the keys that are new since 0.1."""
    train = Deployment()
    train.up(**fields)
    record = json.loads(train.outputs["record"])
    del record["wish"]["config"]["aws_access"], record["wish"]["config"]["gcp_access"]
    train.outputs["record"] = json.dumps(record)
    return train


@pytest.mark.parametrize(
    ("values", "account"),
    [
        (keys(SECOND), SECOND),
        (
            {
                "aws:assumeRoleWithWebIdentity": {
                    "roleArn": ROLES[SECOND],
                    "webIdentityToken": WEB_IDENTITY_TOKEN,
                }
            },
            SECOND,
        ),
        ({"gcp:accessToken": "team-b-token", "gcp:project": "team-b"}, "team-b"),
    ],
)
def test_the_stacks_credentials_are_enough_and_reach_no_file(sandbox, monkeypatch, values, account):
    drop_credentials(monkeypatch)
    train = Deployment(config=config(values))
    train.up(nodes=1, readiness="cloud", instance_types=list(SMALL.values()))
    assert accounts(sandbox) == [account]
    shown = [json.dumps(shared_form(train.record, private_keys=True)), repr(train.record), str(train.log)]
    shown.append(json.dumps(train.outputs | {"record": None}))
    train.refresh()
    train.destroy()
    assert sandbox.leftovers() == []
    shown += [path.read_text() for path in (sandbox.directory / "state").rglob("*") if path.is_file()]
    assert not re.search(f"marker|SANDBOX2|team-b-token|{WEB_IDENTITY_TOKEN}", "".join(shown))


@pytest.mark.parametrize(
    ("fields", "values", "named"),
    [
        (AWS, {"aws:allowedAccountIds": [SECOND]}, "aws:allowedAccountIds"),
        (AWS, {"aws:forbiddenAccountIds": [int(FIRST)]}, "aws:forbiddenAccountIds"),
        (AWS, {"aws:assumeRole": ROLES[SECOND], "aws:allowedAccountIds": FIRST}, "aws:allowedAccountIds"),
        (AWS | {"preflight": "off"}, {"aws:allowedAccountIds": [SECOND]}, "aws:allowedAccountIds"),
        ({"nodes": 1}, {"aws:forbiddenAccountIds": [FIRST]}, "aws:forbiddenAccountIds"),
        (AWS, {"aws:allowedAccountIds": "[1111"}, "aws:allowedAccountIds"),
        (AWS, {"aws:secretKey": "marker"}, "aws:accessKey"),
        (AWS, keys("marker"), "aws:accessKey"),
        (AWS, keys(FIRST) | {"aws:token": "a\nmarker"}, "aws:token"),
        (AWS, {"aws:assumeRoles": [{"roleArn": ROLES[FIRST], "mfa": "marker"}]}, "`mfa`"),
        (AWS, {"aws:assumeRole": {"externalId": "marker"}}, "roleArn"),
        (
            AWS,
            {"aws:assumeRoleWithWebIdentity": {"roleArn": ROLES[FIRST], "webIdentityToken": "marker"}},
            "aws:assumeRoleWithWebIdentity",
        ),
        (AWS, {"aws:sharedConfigFiles": ["a", "b"]}, "aws:sharedConfigFiles"),
        (AWS, {"aws:httpsProxy": "marker"}, "HTTPS_PROXY"),
        (AWS, {"aws-native:profile": "other"}, "aws-native:profile"),
        (AWS, {"pulumi:disable-default-providers": ["aws"]}, "disable-default-providers"),
        (GCP, {"gcp:externalCredentials": {"identityToken": "marker"}}, "gcp:externalCredentials"),
        ({"nodes": 1}, {"gcp:universeDomain": "example.invalid"}, "gcp:universeDomain"),
        (GCP, {"gcp:credentials": '{"private_key": "marker"}'}, "gcp:credentials"),
        (GCP, {"gcp:impersonateServiceAccount": "a/../b"}, "gcp:impersonateServiceAccount"),
        (GCP, {"google-native:project": "team-b"}, "google-native:project"),
    ],
)
@pytest.mark.filterwarnings("ignore:The load_credentials_from_dict method")
def test_what_cannot_be_followed_is_named_before_anything_is_made(sandbox, fields, values, named):
    error = refusal(Deployment(config=config(values)).up, **fields)
    assert named in error
    assert "marker" not in error
    assert changes(sandbox) == []


def test_a_refusal_binds_only_its_own_cloud_and_comes_before_the_delete_of_a_replace(sandbox):
    train = Deployment(config=config({"gcp:universeDomain": "example.invalid", "aws:maxRetries": 3}))
    train.up(**AWS)
    train.config = config({"aws:noProxy": "x"})
    assert "aws:noProxy" in refusal(train.up, **AWS)
    assert "aws:noProxy" in refusal(train.up, **AWS, setup="true", preflight="off")
    train.config = config({"aws:allowedAccountIds": [SECOND]})
    assert "aws:allowedAccountIds" in refusal(train.up, **AWS, setup="true", preflight="off")
    assert [instance.state for instance in sandbox.aws.instances()] == ["running"]
    train.destroy()
    assert sandbox.leftovers() == []


@pytest.mark.parametrize(
    ("package", "fields", "own", "stack"),
    [
        ("aws", AWS, {"aws": {"assume_role": ROLES[SECOND]}}, {}),
        ("aws-native", AWS, {}, {"aws:allowedAccountIds": [FIRST]}),
        ("gcp", GCP, {"gcp": {"project": "team-b"}}, {}),
    ],
)
def test_beside_an_explicit_provider_the_account_must_be_named(sandbox, package, fields, own, stack):
    assert f"`{package}` provider" in refusal(Deployment(config=config({}, [package])).preview, **fields)
    train = Deployment(config=config(stack, [package]))
    assert train.preview(**fields, **own, preflight="strict") == "create"


def test_a_fleets_own_profile_beats_the_stacks_keys(sandbox):
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(
        f"[profile second]\naws_access_key_id=SANDBOX{SECOND}\naws_secret_access_key=x\n"
    )
    Deployment(config=config(keys(FIRST))).up(**AWS, aws={"profile": "second"})
    assert accounts(sandbox) == [SECOND]


def test_a_rotated_secret_is_no_change_and_another_account_is_refused(sandbox):
    def settings(secret):
        return config(
            keys(FIRST, secret) | {"aws:assumeRole": {"roleArn": ROLES[SECOND], "externalId": secret}}
        )

    train = Deployment(config=settings("old"))
    train.up(**AWS)
    train.config, calls = settings("new"), len(sandbox.faults.calls)
    assert (train.up(**AWS), len(sandbox.faults.calls)) == ("none", calls)
    train.config = config(keys(FIRST))
    assert f"is in the AWS account {SECOND}" in refusal(train.up, **AWS)
    train.config = config(keys(SECOND))
    assert train.up(**AWS) == "update"


def test_a_providers_rotated_secret_is_saved_as_no_destroy_could_read_it(sandbox):
    train = Deployment(config={"aws_assume_role": {"role_arn": ROLES[SECOND], "external_id": "old"}})
    train.up(**AWS)
    train.config["aws_assume_role"]["external_id"] = "new"
    assert train.preview(**AWS) == "update"


def test_with_a_revoked_key_and_no_config_only_the_same_account_may_stand_in(sandbox, monkeypatch):
    train = Deployment(config=config(keys(SECOND)))
    train.up(**AWS)
    train.outputs["record"] = train.outputs["record"].replace(f"SANDBOX{SECOND}", "REVOKED")
    assert "aws:accessKey" in refusal(train.refresh)
    assert "aws:accessKey" in refusal(train.destroy)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"SANDBOX{SECOND}")
    train.destroy()
    assert "the environment's credentials" in str(train.log)
    assert sandbox.leftovers() == []


@pytest.mark.parametrize(
    ("fields", "values"),
    [
        (AWS, keys(SECOND)),
        (GCP, {"gcp:externalCredentials": {"audience": "x"}}),
    ],
)
def test_a_released_fleet_stays_where_it_is_with_a_warning(sandbox, fields, values):
    train = released(fields)
    before, train.config = accounts(sandbox), config(values)
    assert train.up(**fields) == "none"
    assert next(iter(values)) in str(train.log)
    assert train.up(**fields, force_destroy=True) == "update"
    assert "the credentials that it used so far" in str(train.log)
    train.refresh()
    assert accounts(sandbox) == before
    train.destroy()
    assert sandbox.leftovers() == []


def test_a_released_fleet_launches_nothing_in_a_forbidden_account(sandbox):
    train = released(AWS | {"updates": "extended"})
    train.config = config({"aws:forbiddenAccountIds": [FIRST]})
    assert "aws:forbiddenAccountIds" in refusal(train.up, **AWS | {"nodes": 2, "updates": "extended"})
    assert accounts(sandbox) == [FIRST]


def test_an_update_moves_a_released_fleet_to_the_stacks_keys_for_its_account(sandbox, monkeypatch):
    train = released(AWS)
    train.config = config(keys(FIRST))
    drop_credentials(monkeypatch)
    assert train.up(**AWS, force_destroy=True) == "update"
    train.destroy()
    assert (sandbox.leftovers(), train.log.warnings) == ([], [])


def test_variables_that_the_release_ignored_do_not_lead_away_from_its_fleet(sandbox, monkeypatch):
    train = released(GCP)
    monkeypatch.setenv("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", "ci@team-b.example")
    train.destroy()
    assert sandbox.leftovers() == []


def test_a_shared_file_cannot_choose_the_readers_endpoint(sandbox):
    train = Deployment(config=config({"aws:endpoints": [{"ec2": sandbox.urls["aws"]}]}))
    train.up(**AWS | {"nodes": "0..1"})
    assert train.record.desired.config.aws_access.settings
    assert not read_shared(json.loads(train.outputs["record"])).desired.config.aws_access.settings


def test_the_guide_lists_every_setting():
    page = (Path(__file__).parents[3] / "docs/guides/credentials.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in page] == []
