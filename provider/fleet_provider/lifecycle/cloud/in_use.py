"""Looks for work on cloud nodes without changing them, for plans and for early refusals."""

from collections.abc import Sequence

from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle import guard
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.ssh_access import gateway_among, node_endpoint, open_ssh
from fleet_provider.model.desired import Wish
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import Record
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.nodes.in_use import Clearance, Sighting
from fleet_provider.spec import CloudSpec, FleetSpec


async def sight(
    record: Record[CloudSpec], wish: Wish[FleetSpec], nodes: Sequence[Node]
) -> dict[str, Sighting]:
    """By machine id. A node that was never offered a job counts only if it shows work."""
    nodes = [node for node in nodes if node.hostname and (node.host_keys or not node.is_unfinished)]
    if not nodes or is_blind(record, wish):
        return {}
    logins = logins_of(record, wish, nodes, record.present)
    named = {record.name_of(node): node for node in nodes}
    async with open_ssh(wish.spec, record.pins) as ssh:
        seen = await guard.sight(ssh, {name: logins[named[name].instance_id or ""] for name in named}, None)
    return {
        named[sighting.node].instance_id or "": sighting
        for sighting in seen
        if sighting.work or sighting.survey or not named[sighting.node].is_unfinished
    }


def logins_of(
    record: Record[CloudSpec], wish: Wish[FleetSpec], nodes: Sequence[Node], peers: Sequence[Node]
) -> dict[str, list[Endpoint]]:
    """Returns the saved login and the program's present one, by machine id."""
    specs = [spec for spec in (record.wish.spec, wish.spec) if isinstance(spec, CloudSpec)]
    gateway = gateway_among(node for node in peers if node.hostname)
    return {
        node.instance_id or "": [node_endpoint(spec, record.keys.generated, node, gateway) for spec in specs]
        for node in nodes
    }


def is_blind(record: Record[CloudSpec], wish: Wish[FleetSpec]) -> bool:
    specs = record.wish.spec, wish.spec
    return any(isinstance(spec, CloudSpec) and spec.readiness == "cloud" for spec in specs)


def warn_if_blind(
    record: Record[CloudSpec], wish: Wish[FleetSpec], leaving: Sequence[Node], checks: Checks
) -> None:
    if leaving and is_blind(record, wish):
        checks.warnings.append('With readiness="cloud", nothing checks whether a node is in use.')


def judge(found: Clearance, checks: Checks) -> None:
    guard.judge(found, checks)
    if found.dead:
        heading = "These nodes do not answer, so they are ended unchecked:"
        checks.warnings.append(bulleted(heading, found.dead))
