"""What only the engine can bring to a cloud fleet: the stack's config, and other resources' outputs."""

import asyncio
import json
import os
from pathlib import Path

import boto3
import yaml

from fleet_provider.actions.clouds import check_clouds
from fleet_provider.cli.commands.plugin import install_plugin
from fleet_provider.engine.credentials import StackSettings
from fleet_provider.lifecycle.observe import locate
from fleet_provider.spec import load_spec
from tests.lifecycle.cloud.seen import small
from tests.support.deployment import Deployment, Transcript
from tests.support.stack import Stack

SECOND = "222222222222"


def test_the_stacks_profile_role_and_region_are_used_and_no_credential_is_saved(sandbox, stack, monkeypatch):
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(
        "[profile ci]\naws_access_key_id=SANDBOX111111111111\naws_secret_access_key=profile-marker\n"
    )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "wrong-marker")
    role = {"roleArn": f"arn:aws:iam::{SECOND}:role/fleet"}
    config = {"aws:profile": "ci", "aws:region": "eu-west-1", "aws:assumeRole": role}
    file = stack.directory / "Pulumi.dev.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"config": config}))
    stack.program("""
        common = {"backends": ["aws"], "readiness": "cloud"}
        first = Fleet("first", nodes="0..1", **common)
        Fleet("second", nodes=1, aws={"security_group_ids": [first.security_group_id]}, **common)
    """)
    stack.up()

    (node,), fleets = sandbox.aws.instances(), stack.fleets()
    assert (node.account, node.region) == (SECOND, "eu-west-1")
    assert set(node.security_groups) == {fleet["outputs"]["security_group_id"] for fleet in fleets.values()}
    assert "ciphertext" in fleets["second"]["outputs"]["private_key"]
    saved = json.dumps(stack.export("--show-secrets"))
    assert not any(word in saved for word in ("-marker", "SANDBOX1", "SANDBOX2"))


def test_a_rotated_secret_is_no_change_and_serves_commands_and_destroy(new_stack, sandbox):
    stack, role = new_stack(), f"arn:aws:iam::{SECOND}:role/fleet"

    def set_new_keys():
        granted = boto3.client("sts").assume_role(RoleArn=role, RoleSessionName="ci")["Credentials"]
        values = {
            "accessKey": granted["AccessKeyId"],
            "secretKey": "marker",
            "token": granted["SessionToken"],
        }
        stack.pulumi("config", "set-all", *(f"--secret=aws:{key}={text}" for key, text in values.items()))
        return list(values.values())

    old = set_new_keys()
    stack.declare(train=small("aws"))
    said = stack.up()
    assert [node.account for node in sandbox.aws.instances()] == [SECOND]

    del sandbox.aws._state.callers[old[0]]
    new = set_new_keys()
    said += stack.up("--refresh", "--expect-no-changes")
    status = stack.command("status", "--json")
    assert (status.returncode, status.stderr) == (0, "")
    said += status.stdout + stack.state_file.read_text() + stack.destroy()
    assert sandbox.leftovers() == []
    assert not any(secret in said for secret in (*old, *new))


def test_the_plugin_reads_the_stack_for_another_language_in_a_project_named_fleet(sandbox, tmp_path):
    """Pulumi sends all of that project's config to the plugin, as if it were the plugin's own."""
    install_plugin()
    stack = Stack(tmp_path / "project", project="fleet", kind="native")
    values = (f"aws:accessKey=SANDBOX{SECOND}", "aws:secretKey=marker", "password=marker")
    stack.pulumi("config", "set-all", *(f"--secret={value}" for value in values))
    stack.program(f"pulumi.CustomResource('fleet:index:Fleet', 'train', {small('aws')})")
    assert "marker" not in stack.up() + stack.state_file.read_text()
    assert [node.account for node in sandbox.aws.instances()] == [SECOND]


def test_a_command_without_credentials_names_the_stacks_environment(sandbox, stack, monkeypatch):
    train, said = Deployment(), Transcript()
    train.up(**small("aws"))
    with (stack.directory / "Pulumi.dev.yaml").open("a") as file:
        file.write("environment:\n  - ml/cloud\n")
    monkeypatch.chdir(stack.directory)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_OAUTH_ACCESS_TOKEN"):
        monkeypatch.delenv(name)
    advice = "`pulumi env run ml/cloud -- pulumi-fleet"

    checks = asyncio.run(check_clouds(load_spec({"nodes": 1}), None, Transcript()))
    assert [advice in account.problems[0] for account in checks.accounts] == [True, True]
    asyncio.run(locate(asyncio.run(StackSettings().applied(train.record, None, said, hints=True)), said))
    assert advice in str(said)
