"""Each story chains many cases, because every `pulumi` command takes seconds."""

import pytest

from tests.support.lab import Lab


@pytest.fixture
def lab(sandbox, tmp_path):
    with Lab(tmp_path / "lab", sandbox.ssh_config) as started:
        yield started
