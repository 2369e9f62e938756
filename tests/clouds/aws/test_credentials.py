import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import boto3
import pytest

from fleet_provider.clouds.aws.errors import refusal as classified
from fleet_provider.clouds.registry import build_cloud
from fleet_provider.planning.stack_config import config_of, settings_in
from fleet_sandbox.aws.services import WEB_IDENTITY_TOKEN
from tests.clouds.aws.conftest import new_driver, sent
from tests.support.cloud_driver import refusal, spec_with

ROLE = "arn:aws:iam::222222222222:role/fleet"


def test_a_profile_beats_the_keys_in_the_environment(sandbox, monkeypatch):
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(
        "[profile second]\naws_access_key_id=SANDBOX222222222222\naws_secret_access_key=x\nregion=eu-west-1\n"
    )
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    cloud = new_driver(profile="second").cloud
    assert (cloud.account().id, cloud.default_region()) == ("222222222222", "eu-west-1")


def test_either_variable_names_the_region(sandbox, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    assert new_driver().cloud.default_region() == "us-west-2"


def test_an_unknown_profile_is_reported_rather_than_passed_over(sandbox):
    cloud = new_driver(profile="typo").cloud
    error = refusal(cloud.account)
    assert cloud.configured()
    assert error.kind == "credentials"
    assert "typo" in error.message


def test_a_wrong_key_is_a_credentials_error(sandbox, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "WRONG")
    assert refusal(new_driver().cloud.account).kind == "credentials"


def test_a_role_is_assumed_once_for_all_calls(sandbox):
    driver = new_driver(assume_role={"role_arn": ROLE, "external_id": "shared", "session_name": "ci"})
    assert driver.cloud.configured()
    assert sandbox.faults.calls == []
    driver.run()
    assert driver.cloud.account().principal.endswith("222222222222:assumed-role/fleet/ci")
    assert [instance.account for instance in sandbox.aws.instances()] == ["222222222222"]
    assert sent(sandbox, "AssumeRole") == [{"RoleArn": ROLE, "RoleSessionName": "ci", "ExternalId": "shared"}]


def test_a_role_is_assumed_again_before_its_credentials_expire(sandbox, monkeypatch):
    cloud = new_driver(assume_role=ROLE).cloud
    with monkeypatch.context() as clock:
        clock.setattr("fleet_sandbox.aws.services.now", lambda: datetime.now(UTC) - timedelta(minutes=55))
        cloud.account()
    before = len(sent(sandbox, "AssumeRole"))
    cloud.regions()
    assert len(sent(sandbox, "AssumeRole")) == before + 1


def test_a_role_that_cannot_be_assumed_is_named(sandbox):
    error = refusal(new_driver(assume_role=f"{ROLE}-other").cloud.account)
    assert (error.kind, error.code) == ("credentials", "AccessDenied")
    assert f"Cannot assume {ROLE}-other" in error.message


def test_a_malformed_endpoint_is_our_own_error(sandbox, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "not a url")
    assert "not a url" in refusal(new_driver().cloud.account).message


@pytest.mark.parametrize(
    ("code", "status", "kind"),
    [
        ("InsufficientInstanceCapacity", 500, "capacity"),
        ("RequestLimitExceeded", 503, "transient"),
        ("ThrottlingException", 400, "transient"),
        ("502", 502, "transient"),
        ("Unsupported", 400, "not-offered"),
        ("InvalidCapacityReservationState.PendingActivation", 400, "reservation"),
        ("OptInRequired", 401, "region"),
        ("AuthFailure", 401, "permission"),
        ("SomethingNew", 400, "request"),
    ],
)
def test_errors_are_classified_by_code_before_status(code, status, kind):
    error = classified(code, "its words", status)
    assert (error.kind, error.code, error.message) == (kind, code, "its words")


def under(stack):
    """The adapter under this stack config."""
    texts = {f"aws:{key}": item if isinstance(item, str) else json.dumps(item) for key, item in stack.items()}
    return build_cloud("aws", spec_with(), config_of(settings_in(texts.get)))


def test_a_chain_of_roles_is_assumed_in_order_with_its_options(sandbox):
    first = {"roleArn": ROLE, "duration": "1h30m", "sourceIdentity": "ci", "tags": {"team": "ml"}}
    last = "arn:aws:iam::111111111111:role/fleet"
    cloud = under({"assumeRoles": [first, {"roleArn": last, "externalId": 42}]})
    assert cloud.account().principal.endswith("111111111111:assumed-role/fleet/pulumi-fleet")
    options = {"DurationSeconds": 5400, "SourceIdentity": "ci", "Tags": [{"Key": "team", "Value": "ml"}]}
    assert sent(sandbox, "AssumeRole") == [
        {"RoleArn": ROLE, "RoleSessionName": "pulumi-fleet", **options},
        {"RoleArn": last, "RoleSessionName": "pulumi-fleet", "ExternalId": "42"},
    ]
    error = refusal(under({"assumeRoles": [first, {"roleArn": f"{last}-other"}]}).account)
    assert "User: arn:aws:sts::222222222222:assumed-role" in error.message


def test_the_stacks_session_token_is_sent_and_never_quoted(sandbox):
    granted = boto3.client("sts").assume_role(RoleArn=ROLE, RoleSessionName="ci")["Credentials"]
    token = granted["SessionToken"]
    stack = {"accessKey": granted["AccessKeyId"], "secretKey": "sandbox", "token": token}
    assert under(stack).account().id == "222222222222"
    sandbox.faults.add(effect="deny", action="GetCallerIdentity", message=f"x-amz-security-token:{token}")
    assert refusal(under(stack).account).message == "x-amz-security-token:[secret]"


def test_a_web_identity_token_may_be_in_a_file(sandbox, tmp_path):
    stack = {"assumeRoleWithWebIdentity": {"roleArn": ROLE, "webIdentityTokenFile": str(tmp_path / "jwt")}}
    assert "webIdentityTokenFile" in refusal(under(stack).account).message
    (tmp_path / "jwt").write_text(f"{WEB_IDENTITY_TOKEN}\n")
    assert under(stack).account().id == "222222222222"


@pytest.mark.parametrize(
    ("key", "section"), [("sharedConfigFiles", "profile p"), ("sharedCredentialsFiles", "p")]
)
def test_the_stack_may_name_the_file_of_its_profile(sandbox, tmp_path, monkeypatch, key, section):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "f").write_text(
        f"[{section}]\naws_access_key_id=SANDBOX222222222222\naws_secret_access_key=x"
    )
    assert under({key: ["~/f"], "profile": "p"}).account().id == "222222222222"


def test_the_stacks_endpoints_do_not_lead_out_of_the_sandbox(sandbox):
    assert under({"endpoints": [{"sts": "http://127.0.0.1:9"}]}).account()


def test_the_stacks_endpoints_and_sts_region_are_used(sandbox, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    endpoints = [{"sts": sandbox.urls["aws"], "s3": "unused"}, {"ec2": sandbox.urls["aws"]}]
    cloud = under({"endpoints": endpoints, "stsRegion": "eu-west-1"})
    assert cloud.account()
    assert cloud.regions()
    assert sandbox.faults.calls[0].region == "eu-west-1"


def test_the_stacks_region_beats_the_environments_as_it_may_be_in_another_partition(sandbox):
    cloud = under({"region": "us-west-2"})
    assert (cloud.default_region(), bool(cloud.account()), bool(cloud.regions())) == ("us-east-1", True, True)
    assert {call.region for call in sandbox.faults.calls} == {"us-west-2"}


def test_the_variables_mean_what_they_mean_to_pulumis_provider(sandbox, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    profile = "[profile {0}]\naws_access_key_id=SANDBOX{0}\naws_secret_access_key=x\n"
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(profile.format("1" * 12) + profile.format("2" * 12))
    monkeypatch.setenv("AWS_DEFAULT_PROFILE", "1" * 12)
    monkeypatch.setenv("AWS_PROFILE", "2" * 12)
    assert under({}).account().id == "2" * 12
    monkeypatch.setenv("AWS_ACCESS_KEY", "SANDBOX111111111111")
    monkeypatch.setenv("AWS_SECRET_KEY", "x")
    assert under({}).account().id == "1" * 12
