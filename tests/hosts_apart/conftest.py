import os
from pathlib import Path

import pytest

from tests.hosts_apart.machines import LOGIN_NETWORK, Lab

# These run under `make test-cluster` alone, which sets the variable.
collect_ignore_glob = [] if "CLUSTER_ENV" in os.environ else ["test_*.py"]


@pytest.fixture
def lab(tmp_path, monkeypatch, network_guard):
    """Separate hosts on request, with PyTorch and Ray on their PATH. Logins find them by name."""
    with (
        Lab(tmp_path / "lab", Path(os.environ["CLUSTER_ENV"])) as made,
        network_guard.allowing(LOGIN_NETWORK),
    ):
        monkeypatch.setenv("PULUMI_FLEET_SSH_CONFIG", str(made.ssh_config))
        yield made
