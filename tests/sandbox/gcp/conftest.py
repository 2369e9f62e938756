import pytest

from tests.sandbox.gcp.client import Client


@pytest.fixture
def start_cloud(start_sandbox):
    return lambda **world: Client(start_sandbox({"rack": {"hosts": []}, "gcp": world}))


@pytest.fixture
def cloud(start_cloud):
    return start_cloud()
