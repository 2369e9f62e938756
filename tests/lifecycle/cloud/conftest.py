import pytest

from tests.support.deployment import Deployment


@pytest.fixture
def train():
    return Deployment()
