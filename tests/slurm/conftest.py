import os
from pathlib import Path

import pytest

from fleet_provider.lifecycle.ssh_access import endpoints
from fleet_provider.schedulers.slurm.config import node_name, node_nccl
from tests.hosts_apart.machines import LOGIN_NETWORK
from tests.slurm.servers import ServerLab
from tests.support.polling import eventually
from tests.support.slurm_nodes import BareCluster
from tests.support.stack import Stack

# These run under `make test-slurm` alone, which sets the variable.
collect_ignore_glob = [] if "SLURM_PACKAGES" in os.environ else ["test_*.py"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory, network_guard):
    """Separate hosts on request, which last for the file's tests. Logins find them by name."""
    folder = tmp_path_factory.mktemp("lab")
    packages = [Path(os.environ[name]).resolve() for name in ("CLUSTER_ENV", "SLURM_PACKAGES")]
    (folder / "backend").mkdir()
    with (
        ServerLab(folder / "hosts", *packages) as made,
        network_guard.allowing(LOGIN_NETWORK),
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        monkeypatch.setenv("PULUMI_FLEET_SSH_CONFIG", str(made.ssh_config))
        monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{folder}/backend")
        yield made


@pytest.fixture(scope="module")
def stack(lab):
    """An empty Pulumi stack, which lasts for the file's tests."""
    return Stack(lab.directory.with_name("project"))


@pytest.fixture(scope="session")
def start_slurm():
    """Brings Slurm up on the nodes of a fleet's record, without the engine, and gives the `BareCluster`."""

    def start(record, *extra):
        cluster, logins = BareCluster(), endpoints(record)
        for node in record.nodes:
            name = node_name(record.name, node.num)
            cluster.install(name, logins[node.num], node.internal_ip, node_nccl(record, node))
        cluster.configure(extra=extra)
        eventually(lambda: set(cluster.states().values()) == {"idle"})
        return cluster

    return start
