"""A bare `CustomResource` sends what other languages do: the fields, with no context and no secret marks."""

import json

from pulumi_fleet import FleetArgs
from pulumi_fleet.native.resources import ProviderArgs
from tests.plugin.samples import SMALL, hosts
from tests.support.stack import Stack

BARE = "pulumi.CustomResource('fleet:index:Fleet', 'lab', {})"


def test_a_program_that_sends_only_fields_gets_plans_secrets_and_the_guard_before_a_replace(
    stack, sandbox, monkeypatch
):
    monkeypatch.setenv("INHERITED", "marker-inherited")
    fields = hosts("gpu1") | {"env": ["TOKEN=marker-token", "INHERITED"], "force_destroy": True}
    stack.program(BARE.format(fields))
    printed = stack.up("--diff")
    fleet_id = stack.fleets()["lab"]["id"]
    assert "marker" not in printed + stack.state_file.read_text()
    [env_file] = sandbox.rack["gpu1"].host_dir.glob("user-*/env")
    assert "marker-inherited" in env_file.read_text() and "marker-token" in env_file.read_text()

    sandbox.rack["gpu2"].go_down()
    stack.program(BARE.format(fields | hosts("gpu2") | {"placement": "cluster"}))
    assert "Not checked, so `up` may fail" in stack.preview()
    assert "Cannot replace" in stack.up(fails=True)
    assert stack.fleets()["lab"]["id"] == fleet_id and env_file.exists()


def test_policy_binds_a_program_that_sends_only_fields(stack, sandbox):
    (stack.directory / "pulumi-fleet-policy.toml").write_text("max_nodes = 1\n")
    stack.program(BARE.format(SMALL | {"nodes": 2}))
    assert "policy" in stack.up(fails=True).lower()
    assert sandbox.leftovers() == []


def test_a_resource_type_that_the_plugin_lacks_is_refused_and_not_taken_for_a_fleet(stack, sandbox):
    stack.program(f"pulumi.CustomResource('fleet:index:Bucket', 'data', {SMALL})")
    assert "no resource type fleet:index:Bucket" in stack.up(fails=True)
    assert sandbox.leftovers() == []


def test_the_command_installs_a_plugin_whose_schema_the_engine_accepts(sandbox, tmp_path):
    stack = Stack(tmp_path / "project", kind="native")
    done = stack.command("plugin", "install")
    assert (done.returncode, done.stderr) == (0, "")
    # A warning would be in the same output, and break the JSON.
    schema = json.loads(stack.pulumi("package", "get-schema", "fleet"))
    fleet = schema["resources"]["fleet:index:Fleet"]
    assert fleet["inputProperties"].keys() == FleetArgs.__annotations__.keys()
    assert schema["provider"]["inputProperties"].keys() == ProviderArgs.__annotations__.keys()
    for properties in (fleet["inputProperties"], fleet["properties"], schema["config"]["variables"]):
        assert [name for name, entry in properties.items() if not entry.get("description")] == []
    assert {name.rpartition(":")[2] for name in schema["functions"]} == {
        *("getOffers", "getReservation", "getFleet", "selectFleet")
    }
    assert schema["types"]["fleet:index:SshConfig"]["properties"]["passphrase"]["secret"]
