import pytest

from fleet_provider.cli.commands.plugin import install_plugin
from tests.support.stack import Stack


@pytest.fixture
def stack(sandbox, tmp_path):
    """An empty stack whose programs use the plugin."""
    install_plugin()
    return Stack(tmp_path / "project", kind="native")
