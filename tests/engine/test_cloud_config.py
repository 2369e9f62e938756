"""What only the engine can bring to a cloud fleet: the stack's config, and other resources' outputs."""

import json
import os
from pathlib import Path

import yaml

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
