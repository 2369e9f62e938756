import pytest

from tests.support.deployment import Deployment
from tests.support.lab import Lab


@pytest.fixture
def lab(tmp_path, monkeypatch):
    config = tmp_path / "ssh_config"
    config.write_text(f'Host *\n  UserKnownHostsFile "{tmp_path}/known_hosts"\n  GlobalKnownHostsFile none\n')
    monkeypatch.setenv("PULUMI_FLEET_SSH_CONFIG", str(config))
    monkeypatch.setenv("PULUMI_FLEET_STATE_DIR", str(tmp_path / "state"))
    with Lab(tmp_path / "lab", config) as started:
        yield started


@pytest.fixture
def fleet():
    return Deployment("lab")
