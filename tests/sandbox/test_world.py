"""World files, and the environment that a sandbox hands out."""

import re
from pathlib import Path

import pytest

from fleet_sandbox.environment import isolated_environment
from fleet_sandbox.world import World, WorldError, load_world


def test_an_empty_file_is_the_default_world(tmp_path):
    (tmp_path / "world.yml").write_text("# nothing\n")
    assert load_world(tmp_path / "world.yml") == World()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rak: {}", "rak: unknown key"),
        ("rack: {cpus: 0}", "rack.cpus: "),
        ("rack: {hosts: [a, a]}", "a is in `hosts` twice"),
        ("rack: {hosts: ['a *']}", "rack.hosts.0: "),
        ("rack: {network: 10.0.0.0/30}", "too small for 4 hosts"),
        ("faults: [{effect: melt}]", "faults.0.effect: "),
        ("aws: {colour: red}", "aws.colour: unknown key"),
        ("[rack]", "must be a mapping"),
        ("rack: [", "not valid YAML"),
    ],
)
def test_a_bad_world_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "world.yml").write_text(text)
    with pytest.raises(WorldError, match=re.escape(cause)):
        load_world(tmp_path / "world.yml")


def test_the_world_in_the_manual_loads(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/guides/sandbox.md").read_text()
    (tmp_path / "world.yml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    assert load_world(tmp_path / "world.yml").faults[0].effect == "throttle"


def test_real_credentials_are_hidden_and_the_rest_is_kept(tmp_path):
    names = "AWS_PROFILE AWS_CONFIG_FILE GOOGLE_APPLICATION_CREDENTIALS CLOUDSDK_CONFIG GCLOUD_PROJECT"
    names += " PULUMI_ACCESS_TOKEN PULUMI_BACKEND_URL PULUMI_FLEET_IDENTITY_FILE SSH_AUTH_SOCK"
    base = dict.fromkeys(names.split(), "real") | {"EDITOR": "vi", "PULUMI_FLEET_FORCE": "1"}
    variables = isolated_environment(base, tmp_path)
    assert "real" not in variables.values()
    assert (variables["EDITOR"], variables["PULUMI_FLEET_FORCE"]) == ("vi", "1")
