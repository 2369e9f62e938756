"""Opens the connections to a Ray cluster, and looks at its members and its jobs."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fleet_provider.errors import CouldNotAsk, FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.in_use_check import unknown_use
from fleet_provider.lifecycle.ssh_access import open_ssh
from fleet_provider.planning.nodes.in_use import NodeUse
from fleet_provider.schedulers.cluster import Member, without_login
from fleet_provider.schedulers.members import logins_of
from fleet_provider.schedulers.ray.decisions import Cluster, is_among
from fleet_provider.schedulers.ray.job import read_job

if TYPE_CHECKING:
    from fleet_provider.schedulers.ray.dashboard import Dashboard
    from fleet_provider.schedulers.ray.host import RayHosts


@dataclass(frozen=True)
class RayConnection:
    cluster: Cluster
    hosts: "RayHosts"
    logins: Mapping[int, Endpoint]
    """By number, for the members whose nodes may be running."""
    _dashboard: "Dashboard | None" = field(repr=False)

    @property
    def dashboard(self) -> "Dashboard":
        if self._dashboard is None:
            raise CouldNotAsk("The node of Ray's head is not running.")
        return self._dashboard

    async def head_is_running(self) -> bool:
        """Call this before using the dashboard. Once Ray has gone, any listener there would get the token."""
        head = self.cluster.head
        return bool(
            head and head.num in self.logins and (await self.hosts.look(self.logins[head.num])).is_running
        )


@asynccontextmanager
async def open_connection(cluster: Cluster) -> AsyncIterator[RayConnection]:
    fleet, head, logins = cluster.fleet, cluster.head, logins_of(cluster)
    async with open_ssh(fleet.spec, fleet.pins) as ssh:
        from fleet_provider.schedulers.ray.dashboard import Dashboard
        from fleet_provider.schedulers.ray.host import RayHosts

        dashboard, port, limit = None, cluster.spec.dashboard_port, fleet.spec.timeouts.probe
        if head and head.num in logins:
            dashboard = Dashboard(ssh.connections, logins[head.num], port, cluster.token, limit)
        yield RayConnection(cluster, RayHosts(ssh.connections, cluster), logins, dashboard)


async def observe(connection: RayConnection) -> tuple[Member, ...]:
    """Returns the members with their status. One is alive if its processes run and the head lists it."""
    cluster = connection.cluster
    seen, failures = await each(connection.logins, lambda num: connection.hosts.look(connection.logins[num]))
    head = cluster.head.num if cluster.head else -1
    counted: set[str] = set()
    ask_failure = "the head cannot be reached" if head in failures else ""
    if head in seen and seen[head].is_running:
        try:
            counted = set((await connection.dashboard.nodes()).values())
        except CouldNotAsk as error:
            ask_failure = str(error)

    def judged(member: Member) -> Member:
        if member.num in failures:
            return replace(member, status="unreachable", reason=str(failures[member.num]))
        if member.num not in seen:
            return without_login(cluster, member)
        if not seen[member.num].is_running:
            return replace(member, status="dead", reason="Ray is not running there")
        if ask_failure:
            return replace(member, status="unreachable", reason=ask_failure)
        if is_among(member, counted):
            return replace(member, status="alive", reason="")
        return replace(member, status="dead", reason="the head does not list it as alive")

    return tuple(map(judged, cluster.members))


async def look_for_work(connection: RayConnection, members: Sequence[Member]) -> list[NodeUse]:
    """Returns the work that Ray has. The head is asked first. If it cannot answer, the nodes' leases tell."""
    cluster, head = connection.cluster, connection.cluster.head
    asked = [member for member in members if member.num in connection.logins]
    ask_failure: FleetError | None = None
    try:
        if head and await connection.head_is_running():
            jobs = [read_job(cluster, entry) for entry in await connection.dashboard.jobs()]
            work = tuple(f"Ray job {found.id}" for found in jobs if found.job.is_active)
            return [NodeUse(cluster.name_of(head), work)]
    except FleetError as error:
        ask_failure = error
    seen, failures = await each(asked, lambda member: connection.hosts.look(connection.logins[member.num]))
    if ask_failure and head:
        seen.pop(head, None)
        failures[head] = ask_failure
    # Jobs end with their head, so a lease says something only while we cannot tell whether the head runs.
    node_uses = [
        NodeUse(cluster.name_of(member), ("a Ray job",) if ask_failure and process.is_busy else ())
        for member, process in seen.items()
    ]
    return node_uses + [unknown_use(cluster.name_of(member), why) for member, why in failures.items()]
