"""The example workflow's own `run:` scripts, on the sandbox. Only GitHub's `gh` is a stand-in."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

WORKFLOW = yaml.safe_load((Path(__file__).parents[2] / "examples/github-actions/fleets.yml").read_text())
LAB = {"ssh_config": {"hosts": ["gpu1", "gpu2"]}}


@pytest.fixture
def run_step(tmp_path):
    """Returns the exit code and the job summary."""
    (tools := tmp_path / "tools").mkdir()
    (tools / "gh").write_text('#!/bin/sh\n{ echo "$1 $2 $3"; cat "$5"; } > "$RUNNER_TEMP/comment"\n')
    (tools / "gh").chmod(0o755)

    def run(job, name, folder, **variables):
        step = next(step for step in WORKFLOW["jobs"][job]["steps"] if step.get("name") == name)
        assert variables.keys() <= step.get("env", {}).keys()
        (summary := tmp_path / "summary").write_text("")
        runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(summary), "STACK": "dev"}
        environment = os.environ | runner | variables | {"PATH": f"{tools}:{os.environ['PATH']}"}
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(shell, cwd=folder, env=environment).returncode, summary.read_text()

    return run


def test_no_script_holds_text_from_github_and_a_fork_gets_no_secret():
    steps = [step for job in WORKFLOW["jobs"].values() for step in job["steps"]]
    assert [step["name"] for step in steps if "${{" in step.get("run", "")] == []
    assert "pull_request_target" not in WORKFLOW[True]  # YAML reads `on` as true.
    assert "secrets." not in str(WORKFLOW["jobs"]["files"])


def test_a_pull_request_gets_its_plan_and_the_night_finds_drift(stack, sandbox, run_step, tmp_path):
    stack.declare(lab=LAB)
    stack.up()
    code, summary = run_step("drift", "Check for drift", stack.directory)
    assert (code, summary) == (0, "### Fleet preview of `dev`: no changes\n\nNo fleet changes.\n")

    stack.declare(lab=LAB | {"blocks": 2})
    code, summary = run_step("plan", "Preview", stack.directory, APPROVED="false")
    assert code == 3
    assert "blocked: --fail-on replace: this would replace lab" in summary
    assert run_step("plan", "Comment", stack.directory, PULL_REQUEST="7")[0] == 0
    assert (tmp_path / "comment").read_text() == f"pr comment 7\n{summary}"
    code, summary = run_step("plan", "Preview", stack.directory, APPROVED="true")
    assert (code, "| `lab` | **replace** |" in summary) == (0, True)

    stack.declare(lab=LAB)
    sandbox.rack["gpu2"].go_down()
    code, summary = run_step("drift", "Check for drift", stack.directory)
    assert code == 2
    assert "is unreachable" in summary


def test_a_fork_gets_the_verdict_on_its_files(run_step, tmp_path):
    (fleets := tmp_path / "repo/fleets").mkdir(parents=True)

    def commit(files):
        for name, text in files.items():
            (fleets / name).write_text(text) if text else (fleets / name).unlink()
        for arguments in (["init"], ["add", "."], ["commit", "--message=Change"]):
            git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
            subprocess.run(git, cwd=fleets.parent, check=True, capture_output=True)

    commit({"train.yml": "nodes: 1", "gone.yml": "nodes: 5"})
    commit({"train.yml": "nodes: 2", "gone.yml": None, "$(a b)\n# c.yml": "nodes: 3"})
    code, summary = run_step("files", "Compare the fleet files", fleets.parent)
    assert code == 0
    assert "    fleets/train.yml\n    replace: `nodes` changed" in summary
    assert "    fleets/gone.yml\n    the file is deleted" in summary
    assert "    fleets/$(a b)\n    # c.yml\n    a new file" in summary
    commit({"train.yml": "nodse: 2"})
    code, summary = run_step("files", "Compare the fleet files", fleets.parent)
    assert (code, "did you mean `nodes`?" in summary) == (1, True)
