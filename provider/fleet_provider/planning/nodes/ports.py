"""Lists the ports of a fleet's nodes, and who can reach each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import CloudSpec, Spec
from fleet_provider.spec.host_port import host_port

Reach = Literal["public", "private", "tunnel", "unknown"]
_AUDIENCES: dict[Reach, str] = {
    "public": "its source_ranges",
    "private": "its private network, or --forward",
    "tunnel": "--forward only",
    "unknown": "where the host allows, or --forward",
}


@dataclass(frozen=True)
class Listener:
    node: Node
    first: int
    last: int
    reach: Reach
    ray: str | None = None
    """The Ray cluster whose dashboard this is."""

    @property
    def hostname(self) -> str:
        return "127.0.0.1" if self.ray else self.node.hostname

    @property
    def address(self) -> str:
        return host_port(self.hostname, self.first) + (f"-{self.last}" if self.last > self.first else "")

    @property
    def audience(self) -> str:
        return _AUDIENCES[self.reach] + (" (Ray's dashboard)" if self.ray else "")

    @property
    def each(self) -> list["Listener"]:
        return [replace(self, first=port, last=port) for port in range(self.first, self.last + 1)]


def listeners(record: FleetRecord[Spec], nodes: Sequence[Node], chosen: Sequence[int] = ()) -> list[Listener]:
    """Lists each node's ports: the `chosen` ones if there are any, or else the fleet's own."""
    spec = record.spec
    opened = sorted((ports.first, ports.last) for ports in spec.ports) if isinstance(spec, CloudSpec) else []
    ranges = [(port, port) for port in dict.fromkeys(chosen)] or opened

    def reach(node: Node, port: int) -> Reach:
        if node.backend == "ssh":
            return "unknown"
        if not any(first <= port <= last for first, last in opened):
            return "tunnel"
        return "public" if node.is_public else "private"

    return [Listener(node, first, last, reach(node, first)) for node in nodes for first, last in ranges]
