"""Takes a node out of service, or puts it back."""

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from fleet_provider.lifecycle.store.journal import record_event
from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import Cordon, ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import Spec


async def set_cordon(record: FleetRecord[Spec], node: Node, cordon: Cordon | None) -> ProbeResult:
    """Sets the node's cordon, or lifts it if `cordon` is None."""
    name, login = record.name_of(node), endpoints(record).get(node.num)
    if login is None or node.status == "stopped":
        raise FleetError(f"{name} is {node.status}. A cordon is a mark on the node, which must be running.")
    async with open_ssh(record.spec, record.pins) as ssh:
        probe = await ssh.hosts.set_cordon(login, cordon, record.id if node.backend == "ssh" else None)
    reason = (cordon.reason or (probe.cordon or cordon).reason) if cordon else ""
    record_event(record, "cordoned" if cordon else "uncordoned", node, reason)
    return probe
