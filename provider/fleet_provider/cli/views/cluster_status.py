"""Formats a fleet's Ray and Slurm clusters for `status`: as JSON, and as text made from that JSON."""

from typing import Any

from fleet_provider.model.wording import counted, some
from fleet_provider.schedulers.cluster import FleetCluster
from fleet_provider.schedulers.spec import ClusterSpec
from fleet_provider.schedulers.state import public_nodes


def as_json(cluster: FleetCluster[ClusterSpec]) -> dict[str, Any]:
    return {"name": cluster.owner.resource, "nodes": public_nodes(cluster)}


def lines(fleet: dict[str, Any]) -> list[str]:
    said = [_line("Ray", cluster) for cluster in fleet["ray_clusters"]]
    if slurm := fleet["slurm_cluster"]:
        said.append(_line("Slurm", slurm))
        members = {node["num"] for node in slurm["nodes"]}
        present = [node["num"] for node in fleet["instances"] if node["status"] != "missing"]
        if outside := [str(num) for num in present if num not in members]:
            nodes = "nodes" if outside[1:] else "node"
            said.append(f"Not in Slurm until `pulumi up --refresh`: {nodes} {some(outside)}.")
    return said


def _line(scheduler: str, cluster: dict[str, Any]) -> str:
    nodes = cluster["nodes"]
    absent = [node for node in nodes if node["status"] != "alive"]
    alive = f"{len(nodes) - len(absent)} of {counted(len(nodes), 'node')} alive"
    line = f"{scheduler} cluster {cluster['name']}: {alive}"
    if absent:
        line += "; " + some(map(_absence, absent))
    is_dead = any(node["status"] == "dead" for node in absent)
    return f"{line}." + f" `pulumi up --refresh` restarts {scheduler} on the dead nodes." * is_dead


def _absence(node: dict[str, Any]) -> str:
    why = f" ({node['reason']})" if node["status"] == "drained" else ""
    return f"{node['role']} {node['num']} is {node['status']}{why}"
