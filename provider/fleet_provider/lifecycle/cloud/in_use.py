"""Looks for work on cloud nodes without changing them, for plans and for early refusals."""

from collections.abc import Sequence

from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle import in_use_check
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.ssh_access import gateway_among, node_endpoint, open_ssh
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.nodes.in_use import InUseVerdict, NodeUse
from fleet_provider.spec import CloudSpec, FleetSpec


async def look_for_work(
    record: FleetRecord[CloudSpec], desired: DesiredFleet[FleetSpec], nodes: Sequence[Node]
) -> dict[str, NodeUse]:
    """Returns what each node shows, by machine id. An unfinished node counts only if it answers."""
    nodes = [node for node in nodes if node.hostname and (node.host_keys or not node.is_unfinished)]
    if not nodes or is_blind(record, desired):
        return {}
    logins = logins_of(record, desired, nodes, record.present)
    named = {record.name_of(node): node for node in nodes}
    async with open_ssh(desired.spec, record.pins) as ssh:
        seen = await in_use_check.look_for_work(
            ssh, {name: logins[named[name].instance_id or ""] for name in named}, None
        )
    return {
        named[use.node].instance_id or "": use
        for use in seen
        if use.probe or not named[use.node].is_unfinished
    }


def logins_of(
    record: FleetRecord[CloudSpec],
    desired: DesiredFleet[FleetSpec],
    nodes: Sequence[Node],
    peers: Sequence[Node],
) -> dict[str, list[Endpoint]]:
    """Returns the saved login and the program's present one, by machine id."""
    specs = [spec for spec in (record.spec, desired.spec) if isinstance(spec, CloudSpec)]
    gateway = gateway_among(node for node in peers if node.hostname)
    return {
        node.instance_id or "": [
            node_endpoint(spec, record.keys.generated, node, gateway, record.keys.former) for spec in specs
        ]
        for node in nodes
    }


def is_blind(record: FleetRecord[CloudSpec], desired: DesiredFleet[FleetSpec]) -> bool:
    specs = record.spec, desired.spec
    return any(isinstance(spec, CloudSpec) and spec.readiness == "cloud" for spec in specs)


def warn_if_blind(
    record: FleetRecord[CloudSpec], desired: DesiredFleet[FleetSpec], leaving: Sequence[Node], checks: Checks
) -> None:
    if leaving and is_blind(record, desired):
        checks.warnings.append('With readiness="cloud", nothing checks whether a node is in use.')


def judge(found: InUseVerdict, checks: Checks) -> None:
    in_use_check.judge(found, checks)
    if found.dead:
        heading = "Cannot reach these nodes. Ending them without checking for jobs:"
        checks.warnings.append(bulleted(heading, found.dead))
