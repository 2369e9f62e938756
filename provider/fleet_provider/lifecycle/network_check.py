"""Tries the paths between a cluster's nodes, at their internal addresses."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from fleet_provider.model.observation import FleetObservation
from fleet_provider.spec import Spec

# This keeps the connections to one node below what its sshd lets wait for a login.
_MOST_PEERS = 8


@dataclass(frozen=True)
class NetworkCheck:
    possible: int
    """The number of paths between all running nodes, counting each direction."""
    tried: int
    faults: dict[tuple[int, int], str]
    """Why each path failed, by the numbers of its origin and its destination."""
    ssh_port_only: int = 0
    """The number of paths that work, but on which no high port could be tried."""


def pairs(nums: Sequence[int]) -> list[tuple[int, int]]:
    """Returns every path of a small cluster. In a large one, each node tries a few, spread evenly."""
    others = len(nums) - 1
    peers = min(others, _MOST_PEERS)
    steps = [1 + turn * others // peers for turn in range(peers)]
    return sorted((num, nums[(place + step) % len(nums)]) for place, num in enumerate(nums) for step in steps)


async def check_network(seen: FleetObservation[Spec]) -> NetworkCheck:
    """Tries the paths between the nodes that answered. The others would only time out again."""
    record = seen.record
    logins = endpoints(record)
    nodes = {node.num: node for node in record.present if node.num in seen.probes}
    async with open_ssh(record.spec, record.pins) as ssh:
        from fleet_provider.hosts.probe.connectivity import SshListener, find_listener, try_path

        async def listener_of(num: int) -> SshListener:
            if not (ip := nodes[num].internal_ip):
                raise FleetError(f"node {num} has no internal address")
            return await find_listener(ssh.connections, logins[num], ip)

        listeners, closed = await each(nodes, listener_of)

        async def try_pair(pair: tuple[int, int]) -> bool:
            origin, destination = pair
            if destination in closed:
                raise closed[destination]
            return await try_path(ssh.connections, logins[origin], listeners[destination])

        working, failed = await each(pairs(list(nodes)), try_pair)
    running = sum(node.is_running for node in record.nodes)
    return NetworkCheck(
        possible=running * (running - 1),
        tried=len(working) + len(failed),
        faults={pair: str(error) for pair, error in failed.items()},
        ssh_port_only=sum(not whole for whole in working.values()),
    )
