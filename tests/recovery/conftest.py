import pytest

from tests.recovery.grounds import BACKENDS, ground_of
from tests.support.deployment import Deployment


@pytest.fixture(params=BACKENDS)
def ground(request, sandbox):
    return ground_of(request.param, sandbox)


@pytest.fixture(params=["aws", "gcp"])
def cloud(request, sandbox):
    return ground_of(request.param, sandbox)


@pytest.fixture
def aws(sandbox):
    return ground_of("aws", sandbox)


@pytest.fixture
def gcp(sandbox):
    return ground_of("gcp", sandbox)


@pytest.fixture
def rack(sandbox):
    return ground_of("ssh", sandbox)


@pytest.fixture
def fleet():
    return Deployment()
