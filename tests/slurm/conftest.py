import os
from pathlib import Path

import pytest

from tests.hosts_apart.machines import LOGIN_NETWORK
from tests.slurm.servers import ServerLab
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
