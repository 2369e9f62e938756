"""Finds the members of a Ray or Slurm cluster, reaches them, and reports on them."""

from dataclasses import replace

from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle.observe import locate
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import endpoints
from fleet_provider.model.wording import bulleted, counted
from fleet_provider.schedulers.cluster import C, FleetCluster
from fleet_provider.schedulers.spec import ClusterSpec


def logins_of(cluster: FleetCluster[ClusterSpec]) -> dict[int, Endpoint]:
    """Returns a login by number, for the members whose nodes may be running."""
    by_number = endpoints(cluster.fleet)
    nodes = {member.num: cluster.node_of(member) for member in cluster.members}
    return {
        num: by_number[node.num]
        for num, node in nodes.items()
        if node and node.is_running and node.num in by_number
    }


async def located(cluster: C, reporter: Reporter) -> C:
    return replace(cluster, fleet=await locate(cluster.fleet, reporter))


async def readdressed(cluster: C, reporter: Reporter) -> C:
    """Like `located`, but adds and removes no node. A stop and a start change the saved addresses."""
    fleet = cluster.fleet
    listed = {node.instance_id: node for node in (await locate(fleet, reporter)).present if node.instance_id}
    nodes = tuple(listed.get(node.instance_id or "", node) for node in fleet.nodes)
    return replace(cluster, fleet=replace(fleet, nodes=nodes))


def report_members(cluster: FleetCluster[ClusterSpec], reporter: Reporter) -> None:
    """Ends a create or an update."""
    name, members = cluster.scheduler, cluster.members
    if absent := [f"{cluster.name_of(each)}: {each.reason}" for each in members if not each.is_joined]:
        heading = f"These nodes are not in {name}. Run `pulumi up --refresh` once they are back:"
        reporter.warn(bulleted(heading, absent))
    if not members:
        reporter.warn(
            f"{cluster.fleet.name} has no nodes, so {name} starts when `pulumi up --refresh` finds some."
        )
    reporter.status(f"{counted(len(members) - len(absent), 'node')} alive")
