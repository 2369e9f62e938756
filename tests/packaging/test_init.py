import re
import subprocess

import pytest

from pulumi_fleet import load_spec

DSTACK_FILE = (
    "\ufefftype: fleet\r\nname: lab\r\n"
    "ssh_config:\r\n  user: ml\r\n  identity_file: keys/id\r\n  hosts: [gpu3]\r\n"
)


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, text=True, capture_output=True)
    return done.returncode, done.stdout + done.stderr


def deploy(folder):
    for arguments in (["stack", "init", "dev"], ["up", "--yes", "--skip-preview"]):
        code, output = run("pulumi", *arguments, cwd=folder)
        assert code == 0, output


def claimed(sandbox):
    return sorted({line.partition(":")[0] for line in sandbox.leftovers()})


def test_a_project_made_from_nothing_deploys(sandbox, tmp_path):
    assert run("pulumi-fleet", "init", "my lab: 1", cwd=tmp_path)[0] == 0
    deploy(tmp_path / "my lab: 1")
    assert claimed(sandbox) == ["gpu1", "gpu2"]


def test_a_project_made_from_a_dstack_file_deploys_with_its_relative_key(sandbox, tmp_path):
    (tmp_path / "old/keys").mkdir(parents=True)
    (tmp_path / "old/keys/id").write_bytes(sandbox.identity_file.read_bytes())
    (tmp_path / 'old/it\'s "ours".dstack.yml').write_bytes(DSTACK_FILE.encode())
    assert run("pulumi-fleet", "init", "infra", "--from", 'old/it\'s "ours".dstack.yml', cwd=tmp_path)[0] == 0
    deploy(tmp_path / "infra")
    assert claimed(sandbox) == ["gpu3"]


def test_the_hints_in_the_fleet_file_are_valid(tmp_path):
    assert run("pulumi-fleet", "init", cwd=tmp_path)[0] == 0
    file = tmp_path / "fleet.yml"
    file.write_text(re.sub(r"# (\w+: )", r"\1", file.read_text()))
    spec = load_spec(file)
    assert (spec.name, spec.placement) == ("lab", "cluster")


def test_hosts_stay_text_in_the_fleet_file(tmp_path):
    assert run("pulumi-fleet", "init", "--host", "ml@[fd00::1]:2200", "--host", "no", cwd=tmp_path)[0] == 0
    assert [host.label for host in load_spec(tmp_path / "fleet.yml").hosts] == ["[fd00::1]:2200", "no"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "has __main__.py already"),
        (["new", "--from", "absent.yml"], "absent.yml"),
        (["new", "--from", "bad.yml"], "line 1: nodes"),
        (["new", "--host", "a", "--host", "a"], "listed twice"),
        (["new", "--host", "a", "--from", "bad.yml"], "not both"),
        (["bad.yml"], "Cannot write in"),
    ],
)
def test_a_refusal_names_the_cause_and_writes_nothing(tmp_path, arguments, cause):
    before = {"__main__.py": "mine", "bad.yml": "nodes: 2.5\n"}
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    code, output = run("pulumi-fleet", "init", *arguments, cwd=tmp_path)
    assert code == 1
    assert cause in output
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before
