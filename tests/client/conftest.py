import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from pulumi_fleet import Client
from tests.support.commands import share
from tests.support.deployment import Deployment
from tests.support.job_fleets import cluster
from tests.support.sshd import SshRack


@pytest.fixture
def rack(tmp_path):
    with SshRack(tmp_path / "rack") as started:
        yield started


@pytest.fixture
def lab(rack, tmp_path, monkeypatch):
    """The cluster `lab` of two OpenSSH hosts with two GPUs each, exported to `file`."""
    monkeypatch.setenv("LOGNAME", "dev1")
    hosts = [rack.add(name, gpus=2) for name in "ab"]
    deployment = Deployment("lab")
    deployment.up(**cluster(rack, *hosts, name="lab", blocks=2))
    return SimpleNamespace(hosts=hosts, deployment=deployment, file=share(tmp_path / "lab.json", deployment))


@pytest.fixture
def client(lab, capfd):
    """Fails the test if anything prints, or changes the process's folder or environment."""

    def process():
        return Path.cwd(), {name: value for name, value in os.environ.items() if "PYTEST" not in name}

    before = process()
    with Client(from_file=lab.file) as opened:
        yield opened
    assert process() == before
    assert capfd.readouterr() == ("", "")
