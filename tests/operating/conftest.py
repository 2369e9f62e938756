import pytest

from tests.support.sshd import SshRack


@pytest.fixture
def rack(tmp_path):
    with SshRack(tmp_path / "rack") as started:
        yield started
