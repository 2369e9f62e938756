"""Lists, follows and stops the jobs of Ray clusters."""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import replace

from fleet_provider.errors import CouldNotAsk, FleetError
from fleet_provider.lifecycle.concurrency import each, rounds
from fleet_provider.lifecycle.observe import locate
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.jobs.queue_row import QueueRow
from fleet_provider.schedulers.ray.connection import RayConnection, open_connection
from fleet_provider.schedulers.ray.decisions import Cluster
from fleet_provider.schedulers.ray.job import RayJob, read_job, read_posted
from fleet_provider.spec import Spec

_END_TIMEOUT = 60


async def list_jobs(clusters: Sequence[Cluster]) -> tuple[list[RayJob], dict[str, str]]:
    """Returns the jobs, and the error for each cluster that could not be asked."""

    async def ask(place: int) -> list[RayJob]:
        cluster = replace(clusters[place], fleet=await locate(clusters[place].fleet, Silent()))
        async with open_connection(cluster) as connection:
            if not connection.logins:
                return []
            if not await connection.head_is_running():
                raise CouldNotAsk("Ray's head is not running under this login, so ended jobs are not listed.")
            return [read_job(cluster, entry) for entry in await connection.dashboard.jobs()]

    found, failures = await each(range(len(clusters)), ask)
    unseen = {
        f"Ray cluster {clusters[place].owner.resource}": str(error) for place, error in failures.items()
    }
    return [job for jobs in found.values() for job in jobs], unseen


async def list_posted(
    fleets: Sequence[tuple[FleetRecord[Spec], Sequence[Cluster] | None]],
) -> list[QueueRow]:
    """Returns the unfinished jobs that heads show to every login.

    An export does not say which clusters a fleet has. For None, every node is asked. A node that does not
    answer is left out, as the list of our own jobs names it.
    """

    async def ask(place: int) -> list[QueueRow]:
        from fleet_provider.schedulers.ray.host import posted_jobs

        saved, clusters = fleets[place]
        fleet = saved if clusters is None else await locate(saved, Silent())
        heads = [cluster.head for cluster in clusters or () if cluster.head]
        logins, limit = endpoints(fleet), fleet.spec.timeouts.probe
        asked = [
            logins[node.num]
            for node in fleet.nodes
            if node.is_running and node.num in logins
            if clusters is None or any(head.runs_on(node) for head in heads)
        ]
        async with open_ssh(fleet.spec, fleet.pins) as ssh:
            found, _ = await each(asked, lambda login: posted_jobs(ssh.connections, login, limit))
        return [row for lines in found.values() for line in lines if (row := read_posted(fleet, line))]

    places = [place for place, (_, clusters) in enumerate(fleets) if clusters is None or clusters]
    return [row for rows in (await each(places, ask))[0].values() for row in rows]


async def print_log(
    found: RayJob, tail: int | None, write: Callable[[str], None], *, follows: bool
) -> RayJob:
    """Writes the job's log, and returns the job as it is afterwards."""
    _require_submitted(found, "keeps no log of it")
    async with open_connection(found.cluster) as connection:
        shown = 0
        if tail is not None or not follows:
            text = await connection.dashboard.log(found.id)
            shown, lines = len(text), text.splitlines(keepends=True)
            write(text if tail is None else "".join(lines[max(len(lines) - tail, 0) :]))
        if not follows:
            return found
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for data in connection.dashboard.follow(found.id):
            text = decoder.decode(data)
            write(text[shown:])
            shown = max(shown - len(text), 0)
        return await _ended(connection, found)


async def cancel(found: RayJob, only_of: str | None) -> RayJob:
    if not found.job.is_active:
        return found
    if only_of is not None and not found.job.submission.may_belong_to(only_of):
        raise FleetError(
            f"Job {found.id} belongs to {found.job.submission.user}. To end it, add --all-users."
        )
    _require_submitted(found, "cannot stop it; end its process")
    async with open_connection(found.cluster) as connection:
        await connection.dashboard.stop(found.id)
        return await _ended(connection, found)


async def _ended(connection: RayConnection, found: RayJob) -> RayJob:
    async for _ in rounds(_END_TIMEOUT, longest_pause=1):
        found = read_job(found.cluster, await connection.dashboard.job(found.id))
        if not found.job.is_active:
            return found
    raise FleetError(f"Ray still lists job {found.id} as {found.job.status} after {_END_TIMEOUT} s.")


def _require_submitted(found: RayJob, consequence: str) -> None:
    if not found.is_submitted:
        raise FleetError(
            f"Job {found.id} was started by ray.init, not by `ray job submit`, so Ray {consequence}."
        )
