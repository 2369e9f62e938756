"""Whole plans from the real engine. One program holds every kind of change, as each command costs seconds."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

from fleet_provider.cli.views import review_json, review_markdown, review_text
from fleet_provider.engine.pulumi_cli.preview import review
from tests.support.goldens import assert_golden, under_fleets
from tests.support.stack import Stack

SECRETS = ("written-secret", "inherited-secret", "secret-tag-value", "gpu2")
_SHARED = """
    env = ["BARE", "TOKEN=written-secret"]
    cloud = {"source_ranges": ["203.0.113.0/24"], "readiness": "cloud", "timeouts": {"settle": 0.2}}
    block = {"reservation": "cr-0123456789abcdef0", "placement": "cluster", **cloud}
    Fleet("same", ssh_config={"hosts": ["gpu5"]})
"""
BEFORE = f"""{_SHARED}
    Fleet("lab", ssh_config={{"hosts": ["gpu1", pulumi.Output.secret("gpu2")]}}, env=env)
    Fleet("train", nodes=2, **block)
    tags = {{"payer": pulumi.Output.secret("secret-tag-value")}}
    Fleet("batch", nodes="1..2", backends=["aws"], resources={{"gpu": "L4"}}, tags=tags, **cloud)
"""
AFTER = f"""{_SHARED}
    Fleet("lab", ssh_config={{"hosts": ["gpu1", "gpu3"]}}, env=env)
    train = Fleet("train", nodes=3, **block)
    Fleet("later", ssh_config={{"hosts": ["gpu4", train.name.apply(lambda _: "gpu6")]}})
"""
WORLD = {"rack": {"hosts": [f"gpu{num}" for num in range(1, 7)]}}


@contextmanager
def changing_nothing(sandbox, asks=("aws", "ssh")):
    def files():
        folders = [folder for host in sandbox.rack.values() for folder in (host.home, host.host_dir)]
        paths = [path for folder in folders for path in (folder, *folder.rglob("*")) if path.exists()]
        return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in paths}

    before, earlier = files(), len(sandbox.faults.calls)
    yield
    calls = sandbox.faults.calls[earlier:]
    assert set(asks) <= {call.service for call in calls}
    assert [call for call in calls if call.mutating] == []
    assert files() == before


@contextmanager
def without_credentials(monkeypatch, tmp_path):
    config = tmp_path / "ssh-config"
    lines = Path(os.environ["PULUMI_FLEET_SSH_CONFIG"]).read_text().splitlines(keepends=True)
    config.write_text("IdentityFile none\n" + "".join(line for line in lines if "IdentityFile" not in line))
    with monkeypatch.context() as patch:
        patch.setenv("PULUMI_FLEET_SSH_CONFIG", str(config))
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "BARE"):
            patch.delenv(name)
        yield


def test_a_reviewer_sees_each_kind_of_change_and_up_applies_just_that(start_sandbox, tmp_path, monkeypatch):
    sandbox = start_sandbox(WORLD)
    stack = Stack(tmp_path / "project")
    monkeypatch.setenv("BARE", "inherited-secret")
    monkeypatch.setenv("PULUMI_EXPERIMENTAL", "true")
    monkeypatch.chdir(stack.directory)
    plan_file = stack.directory / "plan.json"

    stack.program(BEFORE)
    with changing_nothing(sandbox):
        printed = stack.preview("--save-plan", plan_file)
    assert_golden("create.txt", under_fleets(printed))
    shown = [printed, plan_file.read_text(), stack.up("--plan", plan_file)]

    stack.program(AFTER)
    with changing_nothing(sandbox):
        printed = stack.preview()
        found = review(None, ["--save-plan", str(plan_file)])
    assert_golden("changes-in-pulumi.txt", under_fleets(printed))
    shown += [
        printed,
        review_text.text(found),
        review_markdown.page(found),
        json.dumps(review_json.document(found), indent=2),
    ]
    assert_golden("changes.txt", shown[-3])
    assert_golden("changes.md", shown[-2])
    assert_golden("changes.json", shown[-1])

    with without_credentials(monkeypatch, tmp_path):
        done = stack.command("preview", "--fail-on", "replace", "--max-hourly-increase", "0")
    assert done.returncode == 3, done.stderr
    assert_golden("no-credentials.txt", done.stdout)
    assert [secret for secret in SECRETS if secret in "".join([*shown, done.stdout, done.stderr])] == []

    stack.up("--plan", plan_file)
    sizes = {name: len(fleet["outputs"]["instances"]) for name, fleet in stack.fleets().items()}
    assert sizes == {"same": 1, "lab": 2, "train": 3, "later": 2}

    calls = len(sandbox.faults.calls)
    assert under_fleets(stack.preview("--expect-no-changes", "--save-plan", plan_file)) == ""
    assert len(sandbox.faults.calls) == calls

    monkeypatch.setenv("BARE", "never-reviewed")
    with changing_nothing(sandbox, asks=()):
        refusal = stack.up("--plan", plan_file, fails=True)
    # The engine's own message quotes the inputs that differ, secret or not. docs/guides/ci.md warns of that.
    assert "violates plan" in refusal
