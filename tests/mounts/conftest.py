import os

import pytest

from tests.mounts.sites import Site

# These take minutes, so they are left to `make test-mounts`.
collect_ignore = [] if "ALL_MOUNT_TESTS" in os.environ else ["test_cloud.py", "test_ssh.py"]


@pytest.fixture(params=["aws", "gcp"])
def site(request, sandbox):
    return Site(sandbox, request.param)


@pytest.fixture
def aws(sandbox):
    """For what no adapter has a part in."""
    return Site(sandbox, "aws")
