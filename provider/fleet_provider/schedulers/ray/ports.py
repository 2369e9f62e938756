"""Lists the ports on which Ray's dashboards listen."""

from collections.abc import Sequence

from fleet_provider.model.nodes import Node
from fleet_provider.planning.nodes.ports import Listener
from fleet_provider.schedulers.ray.decisions import Cluster


def dashboards(clusters: Sequence[Cluster], nodes: Sequence[Node]) -> list[Listener]:
    return [
        Listener(
            node, cluster.spec.dashboard_port, cluster.spec.dashboard_port, "tunnel", cluster.owner.resource
        )
        for cluster in clusters
        for node in nodes
        if cluster.head and cluster.head.runs_on(node)
    ]
