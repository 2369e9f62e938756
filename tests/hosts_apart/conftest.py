import os
from pathlib import Path

import pytest

from tests.hosts_apart.machines import FABRIC_NETWORK, LOGIN_NETWORK, Lab
from tests.support.stack import Stack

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


@pytest.fixture
def empty_stack(lab, tmp_path, monkeypatch):
    (tmp_path / "backend").mkdir()
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}/backend")
    return Stack(tmp_path / "project")


@pytest.fixture
def deploy(empty_stack):
    """Runs `pulumi up` on a cluster named `lab`, and gives the stack."""

    def up(*machines, **fields):
        stack = empty_stack
        hosts = {"hosts": [machine.name for machine in machines], "network": FABRIC_NETWORK}
        stack.declare(lab={"name": "lab", "placement": "cluster", "ssh_config": hosts, **fields})
        stack.up()
        return stack

    return up
