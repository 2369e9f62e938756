import pytest

from tests.support.sshd import SshRack


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Gives the test an empty home and no SSH agent."""
    folder = tmp_path / "home"
    (folder / ".ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder))
    for name in ("SSH_AUTH_SOCK", "PULUMI_FLEET_IDENTITY_FILE"):
        monkeypatch.delenv(name, raising=False)
    # Without this, `ssh` would read the config of whoever runs the tests.
    (folder / ".ssh/config").touch()
    monkeypatch.setenv("PULUMI_FLEET_SSH_CONFIG", str(folder / ".ssh/config"))
    return folder


@pytest.fixture
def rack(tmp_path):
    with SshRack(tmp_path / "rack") as started:
        yield started


@pytest.fixture
def host(rack):
    return rack.add("a", gpus=2)
