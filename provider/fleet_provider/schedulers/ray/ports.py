"""Lists the ports on which Ray's dashboards listen."""

from collections.abc import Sequence

from fleet_provider.model.nodes import Node
from fleet_provider.planning.nodes.ports import Listener
from fleet_provider.schedulers.ray.decisions import Cluster


def dashboards(clusters: Sequence[Cluster], nodes: Sequence[Node]) -> list[Listener]:
    return [
        Listener(node, one.spec.dashboard_port, one.spec.dashboard_port, "tunnel", one.owner.resource)
        for one in clusters
        for node in nodes
        if one.head and one.head.sits_on(node)
    ]
