"""What `status` says of a fleet's Ray clusters: as JSON, and as text made from that JSON."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import counted, some
from fleet_provider.schedulers.ray.decisions import Cluster
from fleet_provider.schedulers.ray.state import outputs_of
from fleet_provider.spec import Spec

Report = dict[str, Any]


def reports(clusters: Sequence[Cluster], fleet: FleetRecord[Spec], *, cached: bool) -> list[Report]:
    """`fleet` is as it has just been seen."""
    found = [replace(cluster, fleet=fleet) for cluster in clusters]
    seen = found if cached else [asyncio.run(_observed(cluster)) for cluster in found]
    return [{"name": one.owner.resource, "nodes": outputs_of(one)["nodes"]} for one in seen]


def lines(clusters: Sequence[Report]) -> list[str]:
    said = []
    for cluster in clusters:
        nodes = cluster["nodes"]
        absent = [node for node in nodes if node["status"] != "alive"]
        alive = f"{len(nodes) - len(absent)} of {counted(len(nodes), 'node')} alive"
        line = f"Ray cluster {cluster['name']}: {alive}"
        if absent:
            line += "; " + some(f"{node['role']} {node['num']} is {node['status']}" for node in absent)
        is_dead = any(node["status"] == "dead" for node in absent)
        said.append(f"{line}." + " `pulumi up --refresh` brings back the dead." * is_dead)
    return said


async def _observed(cluster: Cluster) -> Cluster:
    from fleet_provider.schedulers.ray.connection import observe, open_connection

    async with open_connection(cluster) as site:
        return replace(cluster, members=await observe(site))
