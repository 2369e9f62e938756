"""Formats a fleet's Ray clusters for `status`: as JSON, and as text made from that JSON."""

from collections.abc import Sequence
from typing import Any

from fleet_provider.model.wording import counted, some
from fleet_provider.schedulers.ray.decisions import Cluster
from fleet_provider.schedulers.ray.state import outputs_of


def as_json(cluster: Cluster) -> dict[str, Any]:
    return {"name": cluster.owner.resource, "nodes": outputs_of(cluster)["nodes"]}


def lines(clusters: Sequence[dict[str, Any]]) -> list[str]:
    said = []
    for cluster in clusters:
        nodes = cluster["nodes"]
        absent = [node for node in nodes if node["status"] != "alive"]
        alive = f"{len(nodes) - len(absent)} of {counted(len(nodes), 'node')} alive"
        line = f"Ray cluster {cluster['name']}: {alive}"
        if absent:
            line += "; " + some(f"{node['role']} {node['num']} is {node['status']}" for node in absent)
        is_dead = any(node["status"] == "dead" for node in absent)
        said.append(f"{line}." + " `pulumi up --refresh` restarts Ray on the dead nodes." * is_dead)
    return said
