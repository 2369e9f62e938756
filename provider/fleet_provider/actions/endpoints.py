"""Lists the ports of a fleet's nodes, and opens SSH tunnels to them."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from fleet_provider.actions.source import FleetSource, why_no_login
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import ssh_access
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.nodes.ports import Listener, listeners
from fleet_provider.schedulers.ray.ports import dashboards
from fleet_provider.spec import Spec

NO_PORTS = "{fleet} has no `ports`. To tunnel any port, give --forward and --port."
# Each tunnel is an open file, and some systems allow a process only 256.
_MOST_TUNNELS = 128


@dataclass(frozen=True)
class FleetPorts:
    record: FleetRecord[Spec]
    listeners: tuple[Listener, ...]


@dataclass(frozen=True)
class Tunnel:
    record: FleetRecord[Spec]
    listener: Listener
    local: str
    """The address on this machine."""


async def list_ports(
    source: FleetSource, target: str, ports: Sequence[int], reporter: Reporter
) -> FleetPorts:
    """Returns `ports` on each running node, or by default the fleet's own ports and Ray's dashboards."""
    fleet, nodes = await source.nodes(target, reporter)
    for node in nodes:
        if cause := why_no_login(node):
            reporter.warn(f"{fleet.record.name_of(node)} is left out. {cause}")
    if not (running := [node for node in nodes if not why_no_login(node)]):
        raise FleetError("No node is running.")
    found = listeners(fleet.record, running, ports) + ([] if ports else dashboards(fleet.rays, running))
    return FleetPorts(fleet.record, tuple(found))


async def forward_ports(
    source: FleetSource,
    target: str,
    ports: Sequence[int],
    reporter: Reporter,
    use: Callable[[Sequence[Tunnel]], Awaitable[None]],
) -> None:
    """Opens a tunnel to each port that `list_ports` finds, and keeps them open until `use` returns."""
    found = await list_ports(source, target, ports, reporter)
    record = found.record
    if not found.listeners:
        raise FleetError(NO_PORTS.format(fleet=record.name))
    if (wanted := sum(listener.last - listener.first + 1 for listener in found.listeners)) > _MOST_TUNNELS:
        raise FleetError(
            f"That is {wanted:,} tunnels, and the limit is {_MOST_TUNNELS}. Choose with FLEET:NUM or --port."
        )
    singles = [single for listener in found.listeners for single in listener.each]
    logins = ssh_access.endpoints(record)
    async with ssh_access.open_ssh(record.spec, record.pins) as ssh:
        # Imported here because it loads asyncssh, which is slow, and whose warnings `open_ssh` hides.
        from fleet_provider.hosts.ssh.tunnels import LOOPBACK, open_tunnel

        async def log_in(num: int) -> None:
            async with ssh.connections.link(logins[num]):
                pass

        reached, failures = await each(dict.fromkeys(single.node.num for single in singles), log_in)
        for num, error in failures.items():
            reporter.warn(f"{record.name}-{num} is left out. {error}")
        if not reached:
            raise FleetError("No node could be reached.")
        with ExitStack() as servers:
            tunnels = []
            for single in (single for single in singles if single.node.num in reached):
                server = await open_tunnel(
                    ssh.connections, logins[single.node.num], single.first, reporter.warn
                )
                servers.callback(server.close)
                tunnels.append(Tunnel(record, single, f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}"))
            await use(tunnels)
