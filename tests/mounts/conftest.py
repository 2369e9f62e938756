import pytest

from tests.mounts.sites import Site


@pytest.fixture(params=["aws", "gcp"])
def site(request, sandbox):
    return Site(sandbox, request.param)


@pytest.fixture
def aws(sandbox):
    """For what no adapter has a part in."""
    return Site(sandbox, "aws")
