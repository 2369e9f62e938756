import pytest

from tests.sandbox.aws.client import Client


@pytest.fixture
def start(start_sandbox):
    """Starts a sandbox with these AWS settings. Unless they say otherwise, instances change state at once."""

    def start(**world):
        settings = {"pending_polls": 0, "shutdown_polls": 0, "settle_seconds": 600, **world}
        return Client(start_sandbox({"aws": settings, "rack": {"hosts": []}}))

    return start


@pytest.fixture
def cloud(start):
    return start()
