import pytest

from tests.support.cloud_driver import backend, new_driver
from tests.support.volume_deployment import VolumeDeployment
from tests.support.volumes import VolumeDriver

__all__ = ["backend"]


@pytest.fixture
def cloud(backend, sandbox):
    """The sandbox's own view of the cloud."""
    return getattr(sandbox, backend)


@pytest.fixture
def console(backend, sandbox):
    """Changes volumes behind Pulumi's back."""
    return VolumeDriver(new_driver(backend))


@pytest.fixture
def data(backend, sandbox):
    return VolumeDeployment(backend)
