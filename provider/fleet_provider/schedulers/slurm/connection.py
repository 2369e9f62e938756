"""Opens the connections to a Slurm cluster, and looks at its members."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle.checks import could_not_ask
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.ssh_access import Ssh, open_ssh
from fleet_provider.schedulers.cluster import Member, without_login
from fleet_provider.schedulers.members import logins_of
from fleet_provider.schedulers.slurm.decisions import Cluster
from fleet_provider.schedulers.slurm.host import NodeState, SlurmHosts
from fleet_provider.schedulers.slurm.readiness import Look


@dataclass(frozen=True)
class SlurmConnection:
    ssh: Ssh
    hosts: SlurmHosts
    logins: Mapping[int, Endpoint]
    """By number, for the members whose nodes may be running."""

    async def look(self) -> tuple[dict[int, Look], dict[int, FleetError]]:
        return await each(self.logins, lambda num: self.hosts.look(self.logins[num]))


@asynccontextmanager
async def open_connection(cluster: Cluster) -> AsyncIterator[SlurmConnection]:
    async with open_ssh(cluster.fleet.spec, cluster.fleet.pins) as ssh:
        hosts = SlurmHosts(ssh.connections, cluster.id, ssh.probe_timeout, cluster.spec.timeout)
        yield SlurmConnection(ssh, hosts, logins_of(cluster))


async def observe(cluster: Cluster) -> Cluster:
    """Returns the cluster with its members as they are now."""
    async with open_connection(cluster) as connection:
        looks, failures = await connection.look()
        head = cluster.head and cluster.head.num
        for num, look in looks.items():
            needed = ("munged", "slurmctld", "slurmd") if num == head else ("munged", "slurmd")
            if down := [daemon for daemon in needed if daemon not in look.running]:
                failures[num] = FleetError(f"it does not run {' or '.join(down)}")
        return await with_states(connection, cluster, failures)


async def with_states(
    connection: SlurmConnection, cluster: Cluster, failures: Mapping[int, FleetError]
) -> Cluster:
    """Gives each member its status, from its failure or else from what the controller says."""
    states: Mapping[str, NodeState] | None = None
    cause, listed = f"the controller, on {cluster.controller}, does not answer", cluster.listed
    if (head := cluster.head) and head.num in connection.logins:
        found, _ = await each([connection.logins[head.num]], connection.hosts.states)
        states = next(iter(found.values()), None)

    def judged(member: Member) -> Member:
        if member.num not in connection.logins:
            return without_login(cluster, member)
        if error := failures.get(member.num):
            return replace(
                member, status="unreachable" if could_not_ask(error) else "dead", reason=str(error)
            )
        if not states:
            return replace(member, status="unreachable", reason=cause)
        state = states.get(cluster.name_of(member))
        if not (state and member.num in listed and listed[member.num].is_current):
            return replace(member, status="dead", reason="it has yet to get the latest slurm.conf")
        if is_out_of_use(state):
            return replace(member, status="drained", reason=state.reason)
        if state.is_up:
            return replace(member, status="alive", reason="")
        return replace(member, status="dead", reason=f"Slurm has it as {state.state} {state.reason}".strip())

    return replace(cluster, members=tuple(map(judged, cluster.members)))


def is_out_of_use(state: NodeState) -> bool:
    """Whether the node answers, and we or an administrator keep jobs off it."""
    is_set = state.state.startswith(("drain", "down", "fail")) and state.reason != "Not responding"
    return is_set and not state.state.endswith("*")
