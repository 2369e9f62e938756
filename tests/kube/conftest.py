import os

import pytest

# These need the servers that `make test-kubernetes` installs.
collect_ignore = [] if "KUBERNETES_BIN" in os.environ else ["test_api_server.py"]


@pytest.fixture(autouse=True)
def kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "kubeconfig"
