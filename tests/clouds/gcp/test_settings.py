import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fleet_provider.clouds.gcp import GcpCloud
from fleet_provider.clouds.gcp.settings import log_in
from fleet_provider.clouds.registry import build_cloud
from fleet_provider.planning.stack_config import config_of, settings_in
from fleet_provider.spec import GcpOptions
from tests.clouds.gcp.driver import refusal
from tests.support.cloud_driver import spec_with

# Google warns against loading keys from others; these are the user's own.
pytestmark = pytest.mark.filterwarnings("ignore:The load_credentials_from_dict method")


def cloud(**options):
    return GcpCloud(GcpOptions(**options))


def test_building_the_adapter_and_looking_for_credentials_import_no_sdk():
    program = (
        "import sys; from fleet_provider.clouds.gcp import GcpCloud;"
        "from fleet_provider.spec import GcpOptions;"
        "GcpCloud(GcpOptions()).default_region();"
        "print(GcpCloud.configured(), [name for name in sys.modules if name.startswith('google.')])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False []\n"


def test_a_variable_or_gclouds_saved_login_is_a_sign_of_credentials(monkeypatch, tmp_path):
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    assert not GcpCloud.configured()
    with monkeypatch.context() as patch:
        patch.setenv("GOOGLE_CREDENTIALS", "key.json")
        assert GcpCloud.configured()
    (tmp_path / "application_default_credentials.json").write_text("{}")
    assert GcpCloud.configured()


def test_the_project_comes_from_the_options_then_the_environment(sandbox, monkeypatch):
    assert cloud().account().id == "team-a"
    monkeypatch.setenv("GOOGLE_PROJECT", "team-b")
    assert cloud().account().id == "team-b"
    assert cloud(project="central").account().id == "central"


def test_gclouds_active_configuration_supplies_project_and_region(sandbox, monkeypatch):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    monkeypatch.delenv("CLOUDSDK_COMPUTE_REGION")
    assert cloud().default_region() is None
    assert "GOOGLE_PROJECT" in refusal(cloud().account).message
    folder = Path(os.environ["CLOUDSDK_CONFIG"])
    (folder / "configurations").mkdir()
    (folder / "active_config").write_text("work\n")
    (folder / "configurations/config_work").write_text(
        "[core]\nproject = team-b\n[compute]\nregion = us-east4\n"
    )
    assert (cloud().account().id, cloud().default_region()) == ("team-b", "us-east4")


def test_missing_credentials_come_with_the_remedy(sandbox, monkeypatch, tmp_path):
    monkeypatch.delenv("GOOGLE_OAUTH_ACCESS_TOKEN")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "missing.json"))
    error = refusal(cloud().account)
    assert error.kind == "credentials"
    assert "missing.json" in error.message
    assert "gcloud auth application-default login" in error.message


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("GOOGLE_OAUTH_ACCESS_TOKEN", "hunter2"),
        ("GOOGLE_OAUTH_ACCESS_TOKEN", "hunter2\nmore"),
        ("GOOGLE_CREDENTIALS", '{"private_key": "hunter2"'),
        ("GOOGLE_CREDENTIALS", '{"type": "hunter2"}'),
        ("GOOGLE_CREDENTIALS", "hunter2"),
    ],
)
def test_bad_credentials_are_refused_without_being_quoted(sandbox, monkeypatch, variable, value):
    monkeypatch.delenv("GOOGLE_OAUTH_ACCESS_TOKEN")
    monkeypatch.setenv(variable, value)
    error = refusal(cloud().account)
    assert error.kind == "credentials"
    assert "hunter2" not in str(error)


@pytest.mark.parametrize("as_path", [False, True])
def test_google_credentials_is_json_or_a_path(sandbox, serve, monkeypatch, tmp_path, as_path):
    token = os.environ["GOOGLE_OAUTH_ACCESS_TOKEN"]
    exchange = serve(lambda _: {"access_token": token, "expires_in": 3600})
    (tmp_path / "subject").write_text("from the CI system")
    key = {
        "type": "external_account",
        "audience": "tests",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": exchange,
        "credential_source": {"file": str(tmp_path / "subject")},
    }
    (tmp_path / "key.json").write_text(json.dumps(key))
    monkeypatch.delenv("GOOGLE_OAUTH_ACCESS_TOKEN")
    monkeypatch.setenv("GOOGLE_CREDENTIALS", str(tmp_path / "key.json") if as_path else json.dumps(key))
    assert cloud().account().id == "team-a"


def test_a_project_that_is_foreign_or_missing_is_named(sandbox, monkeypatch):
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "team-b-token")
    foreign, missing = refusal(cloud().account), refusal(cloud(project="typo").account)
    assert (foreign.kind, missing.kind) == ("permission", "credentials")
    assert "team-a" in foreign.message
    assert "typo" in missing.message


def under(**stack):
    """The adapter under this stack config."""
    settings = settings_in(lambda key: stack.get(key.removeprefix("gcp:")))
    return build_cloud("gcp", spec_with(), config_of(settings))


def test_the_stacks_key_beats_the_token_in_the_environment(sandbox, serve, tmp_path):
    (tmp_path / "subject").write_text("from the CI system")
    key = {
        "type": "external_account",
        "audience": "tests",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": serve(lambda _: {"access_token": "team-b-token", "expires_in": 3600}),
        "credential_source": {"file": str(tmp_path / "subject")},
    }
    assert refusal(under(credentials=json.dumps(key, indent=2)).account).kind == "permission"
    assert under(credentials=json.dumps(key), project="team-b").account().id == "team-b"


def test_a_service_account_is_impersonated_through_its_delegates(sandbox, monkeypatch):
    stack = {"impersonateServiceAccount": "ci@team-b.example"}
    assert refusal(under(**stack).account).kind == "permission"
    assert under(**stack, project="team-b").account().principal == "ci@team-b.example"
    chain = under(**stack, project="team-b", impersonateServiceAccountDelegates='["ci@team-a.example"]')
    assert "Cannot impersonate ci@team-b.example" in refusal(chain.account).message
    monkeypatch.setenv("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", "ci@team-a.example")
    assert under().account().principal == "ci@team-a.example"


def test_the_stacks_endpoint_is_used_but_does_not_lead_out_of_the_sandbox(sandbox, monkeypatch):
    assert under(computeCustomEndpoint=sandbox.urls["gcp"] + "/elsewhere").account().id == "team-a"
    monkeypatch.delenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE")
    assert under(computeCustomEndpoint=sandbox.urls["gcp"] + "/compute/beta/").account().id == "team-a"


@pytest.mark.parametrize(("override", "payer"), [("true", "central"), ("false", None)])
def test_the_billing_project_counts_only_with_the_override(sandbox, monkeypatch, override, payer):
    monkeypatch.setenv("USER_PROJECT_OVERRIDE", "true")
    stack = {"gcp:billingProject": "central", "gcp:userProjectOverride": override}
    headers = {}
    log_in(config_of(settings_in(stack.get)).gcp_access).credentials.apply(headers, "token")
    assert headers.get("x-goog-user-project") == payer


def test_the_other_variables_of_pulumis_provider_are_read(sandbox, monkeypatch):
    for name in ("GOOGLE_CLOUD_PROJECT", "CLOUDSDK_COMPUTE_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("GCLOUD_PROJECT", "team-b")
    monkeypatch.setenv("GOOGLE_ZONE", "us-east4-b")
    assert (cloud().account().id, cloud().default_region()) == ("team-b", "us-east4")
    monkeypatch.delenv("GOOGLE_OAUTH_ACCESS_TOKEN")
    monkeypatch.setenv("GCLOUD_KEYFILE_JSON", "absent.json")
    assert "GCLOUD_KEYFILE_JSON" in refusal(cloud().account).message
