"""Reading the kubeconfig, and getting credentials. No server is asked."""

import json
import sys

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.schedulers.kubernetes.kubeconfig import read_kubeconfig
from tests.kube.objects import write_kubeconfig
from tests.operating.helpers import invoke
from tests.packaging.test_imports import imported_by

CLUSTER = {"server": "https://127.0.0.1:1"}


def plugin(script, *arguments, **more):
    api_version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": api_version, "command": "sh", "args": ["-c", script, *arguments], **more}}


def test_the_first_file_wins_and_each_has_its_own_folder(tmp_path, monkeypatch):
    first = write_kubeconfig(tmp_path / "one/config", "a", a=(CLUSTER, {"token": "first"}))
    own_files = (CLUSTER | {"certificate-authority": "ca.crt"}, {"tokenFile": "token"})
    second = write_kubeconfig(tmp_path / "two/config", "b", a=(CLUSTER, {"token": "second"}), b=own_files)
    (tmp_path / "two/token").write_text("from-a-file\n")
    (tmp_path / "empty").touch()
    monkeypatch.setenv("KUBECONFIG", f"missing:empty::{first}:{second}")
    config = read_kubeconfig()
    assert (config.current, config.access("a")[1]) == ("a", {"token": "first"})
    cluster, user = config.access("b")
    assert (cluster["certificate-authority"], user) == (
        str(tmp_path / "two/ca.crt"),
        {"token": "from-a-file"},
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No Kubernetes context was found in /"),
        (b"", "No Kubernetes context was found"),
        (b"users:\n- user: {token: *hunter2}", "is not a valid kubeconfig. See line 2."),
        (b"hunter2", "is not a valid kubeconfig."),
        (b"contexts: [hunter2]", "is not a valid kubeconfig."),
        (b"contexts: [{context: {}}]", "is not a valid kubeconfig."),
        (b"\xff\x00hunter2", "is not a valid kubeconfig."),
    ],
)
def test_a_bad_kubeconfig_is_named_and_not_quoted(kubeconfig, text, message):
    if text is not None:
        kubeconfig.write_bytes(text)
    said = invoke("contexts", code=1).stderr
    assert message in said
    assert "hunter2" not in said


def test_a_mistyped_context_and_options_for_fleets_are_refused(kubeconfig):
    write_kubeconfig(kubeconfig, prod=(CLUSTER, {}))
    for command in ("gpus", "status"):
        assert (
            "no context named 'prd'. The contexts: prod."
            in invoke(command, "--context", "prd", code=1).stderr
        )
    for option in ("lab", "--cached", "--check-network", "--stack=dev", "--user=dev1"):
        assert "shows no fleet" in invoke("status", "--context", "prod", option, code=1).stderr


def test_the_client_is_optional_and_imported_on_use(monkeypatch):
    code = "from fleet_provider.cli.commands import gpus, status; from pulumi_fleet import Client"
    assert "kubernetes" not in imported_by(code)[0]
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    assert "pulumi-fleet[kubernetes]" in invoke("contexts", code=1).stderr


@pytest.mark.parametrize(
    ("cluster", "user", "sent"),
    [
        (CLUSTER, {"auth-provider": {"name": "gcp"}}, {}),
        (CLUSTER, {"auth-provider": {"config": {"id-token": "old", "refresh-token": "r"}}}, {"token": "old"}),
        ({"server": "http://127.0.0.1:1"}, {"token": "hunter2"}, {}),
    ],
)
def test_nothing_is_searched_for_refreshed_or_sent_in_the_clear(kubeconfig, cluster, user, sent):
    write_kubeconfig(kubeconfig, c=(cluster, user))
    assert read_kubeconfig().access("c")[1] == sent


def test_a_plugin_gets_its_variables_and_the_cluster(kubeconfig, tmp_path):
    script = """printf %s "$KUBERNETES_EXEC_INFO" >request; printf '{"status": {"token": "%s"}}' "$WORD" """
    user = plugin(script, env=[{"name": "WORD", "value": "given"}], provideClusterInfo=True)
    write_kubeconfig(kubeconfig, c=(CLUSTER, user))
    assert read_kubeconfig().access("c")[1] == {"token": "given"}
    spec = json.loads((tmp_path / "request").read_text())["spec"]
    assert (spec["interactive"], spec["cluster"]["server"]) == (False, CLUSTER["server"])


@pytest.mark.parametrize(
    ("cluster", "user", "message"),
    [
        ({}, {}, "no `server`"),
        (CLUSTER, {"token": "hunter2", "as": "dev2"}, "impersonates"),
        (CLUSTER, plugin("", command="./absent", installHint="Get it."), "absent, is not installed. Get it."),
        (CLUSTER, plugin("echo hunter2"), "gave no credentials."),
        (CLUSTER, plugin("""echo '{"status": {"token": "hunter2"}}'; exit 1"""), "gave no credentials."),
        (CLUSTER, plugin('echo "Expired: $2" >&2', "get-token", "--secret", "hunter2"), "Expired: "),
    ],
)
def test_a_context_that_cannot_log_in_says_why(kubeconfig, cluster, user, message):
    write_kubeconfig(kubeconfig, c=(cluster, user))
    with pytest.raises(FleetError, match=message) as raised:
        read_kubeconfig().access("c")
    assert "hunter2" not in str(raised.value)
