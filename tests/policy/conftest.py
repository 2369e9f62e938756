import sys
import textwrap

import pytest

from fleet_provider.engine.policy_files import FILE_NAME


@pytest.fixture
def policy(tmp_path, monkeypatch):
    """Writes the policy file above a project folder, which is the current one."""
    (tmp_path / "project").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "project")

    def write(text):
        (tmp_path / FILE_NAME).write_text(textwrap.dedent(text))
        return tmp_path / FILE_NAME

    return write


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package whose function `rule` is a policy, and returns the file that declares it."""

    def write(source, group="pulumi_fleet.policies"):
        site = tmp_path / "site"
        (info := site / "house_rules-1.dist-info").mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text("Name: house-rules\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[{group}]\nhouse = house_rules:rule\n")
        (site / "house_rules.py").write_text(
            "from pulumi_fleet import PolicyError\n" + textwrap.dedent(source)
        )
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        monkeypatch.syspath_prepend(site)
        sys.modules.pop("house_rules", None)
        return info / "entry_points.txt"

    yield write
    sys.modules.pop("house_rules", None)
