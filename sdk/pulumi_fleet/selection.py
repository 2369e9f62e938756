"""Finds free nodes from Python."""

from dataclasses import dataclass

from pulumi_fleet.outputs import Instance


@dataclass(frozen=True)
class Selection:
    fleet: str
    nodes: list[Instance]
    """Sorted by `num`."""


def select(
    nodes: int = 1, *, gpu: str | int | None = None, fleet: str | None = None, stack: str | None = None
) -> Selection:
    """Returns the smallest fleet with enough free nodes, like `pulumi-fleet select`. Nothing is reserved.

    It reads the Pulumi project in the current folder, and looks at every node. Raises `NoRoom` if no fleet
    fits, and its base class `FleetError` if the request or the stack cannot be read.
    """
    from pulumi_fleet._client.client import Client

    with Client(stack) as client:
        return client.select(nodes, gpu=gpu, fleet=fleet)
