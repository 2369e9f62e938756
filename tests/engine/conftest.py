import pytest

from tests.support.stack import Stack


@pytest.fixture(params=["dynamic"])
def resource_kind(request):
    return request.param


@pytest.fixture
def new_stack(sandbox, tmp_path, resource_kind):
    """Makes empty stacks on the sandbox's backend, each with a folder of its own."""

    def make(name="dev", project="tests"):
        return Stack(tmp_path / f"{project}-{name}", name, project, kind=resource_kind)

    return make
