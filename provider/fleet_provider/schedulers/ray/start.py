"""Starts Ray wherever it is not alive, and waits until the head lists each node."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleet_provider.errors import CouldNotAsk, FleetError
from fleet_provider.lifecycle.concurrency import each, every, rounds
from fleet_provider.lifecycle.in_use_check import is_silence
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.wording import bulleted, counted, some
from fleet_provider.schedulers.cluster import Member, with_members
from fleet_provider.schedulers.ray.connection import RayConnection
from fleet_provider.schedulers.ray.decisions import Cluster, is_among


async def start(
    connection: RayConnection, cluster: Cluster, members: Sequence[Member], reporter: Reporter
) -> Cluster:
    """Starts these members, and returns the cluster afterwards. An unreachable worker is no failure."""
    head, version = cluster.members[0], cluster.version
    workers = [member for member in members if member.num != head.num]
    with_head = len(workers) < len(members)
    if with_head:
        reporter.status(f"preparing Ray on {cluster.name_of(head)}")
        version = await connection.hosts.install(connection.logins[head.num], version)

    async def prepare(member: Member) -> None:
        found = await connection.hosts.install(connection.logins[member.num], version)
        if found != version:
            raise FleetError(
                f"{cluster.name_of(member)} has Ray {found}, and the head has {version}. Install the same "
                "version on both, or give `packages`."
            )

    if workers:
        reporter.status(f"preparing Ray on {counted(len(workers), 'worker')}")
    ready, failures = await each(workers, prepare)
    if problems := [str(error) for error in failures.values() if not is_silence(error)]:
        raise FleetError(bulleted("Ray cannot run on every node:", problems, most=5))
    if with_head:
        await _launch(connection, [head], (), reporter)
    if ready:
        await _require_running(connection, [head], "stopped")
        await _launch(connection, list(ready), await connection.dashboard.nodes(), reporter)
    alive = [replace(member, status="alive", reason="") for member in members if member not in failures]
    silent = [replace(member, status="unreachable", reason=str(error)) for member, error in failures.items()]
    return replace(with_members(cluster, [*alive, *silent]), version=version)


async def _launch(
    connection: RayConnection, members: Sequence[Member], earlier: Collection[str], reporter: Reporter
) -> None:
    """Starts Ray and waits. The head lists a killed node for a while, so ids in `earlier` do not count."""
    cluster, waiting, cause = connection.cluster, list(members), ""
    head = next((member for member in members if member.num == cluster.members[0].num), cluster.members[0])
    await every(members, lambda member: connection.hosts.start(connection.logins[member.num], member))
    async for _ in rounds(cluster.spec.timeout, first_pause=1):
        reporter.status(f"waiting for Ray on {some(map(cluster.name_of, waiting), 4)}")
        # Workers wait long for a head that has gone, and then fail for a reason that is not their own.
        if head not in members:
            await _require_running(connection, [head], "stopped")
        await _require_running(connection, waiting, "did not start")
        try:
            joined = {ip for node, ip in (await connection.dashboard.nodes()).items() if node not in earlier}
        except CouldNotAsk as error:
            cause = str(error)
            continue
        waiting = [member for member in waiting if not is_among(member, joined)]
        cause = f"Check that the nodes can reach each other on every port, such as {cluster.address}."
        if not waiting:
            return
    names = some(map(cluster.name_of, waiting))
    raise FleetError(f"Ray was not ready on {names} within `timeout`, {cluster.spec.timeout:g} s. {cause}")


async def _require_running(connection: RayConnection, members: Sequence[Member], otherwise: str) -> None:
    found = await every(members, lambda member: connection.hosts.look(connection.logins[member.num]))
    for member, seen in found.items():
        if not seen.is_running:
            said = f" It said:\n{seen.last_output}" if seen.last_output else ""
            raise FleetError(f"Ray {otherwise} on {connection.cluster.name_of(member)}.{said}")
