import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from fleet_provider.clouds.aws.errors import refusal as classified
from tests.clouds.aws.conftest import new_driver, sent
from tests.support.cloud_driver import refusal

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
