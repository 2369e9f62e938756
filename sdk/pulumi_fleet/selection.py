"""Finds free nodes from Python."""

from pulumi_fleet._client.client import Client
from pulumi_fleet.program import installed_mocks
from pulumi_fleet.results import Selection

__all__ = ["Selection", "select"]


def select(
    nodes: int = 1, *, gpu: str | int | None = None, fleet: str | None = None, stack: str | None = None
) -> Selection:
    """Returns the smallest fleet with enough free nodes, like `pulumi-fleet select`. Nothing is reserved.

    It reads the Pulumi project in the current folder, and looks at every node. Raises `NoRoom` if no fleet
    fits, and its base class `FleetError` if the request or the stack cannot be read.
    """
    if mocked := getattr(installed_mocks(), "_select", None):
        selection: Selection = mocked(nodes, gpu, fleet)
        return selection
    with Client(stack) as client:
        return client.select(nodes, gpu=gpu, fleet=fleet)
