"""Lists, follows and stops the jobs of Ray clusters."""

import asyncio
import codecs
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from fleet_provider.errors import CouldNotAsk, FleetError
from fleet_provider.lifecycle.concurrency import each, rounds
from fleet_provider.lifecycle.observe import locate
from fleet_provider.lifecycle.reporter import Reporter, Silent
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.jobs.job import Job
from fleet_provider.planning.jobs.queue_row import QueueRow
from fleet_provider.schedulers.protocol import LogSink
from fleet_provider.schedulers.ray.connection import RayConnection, open_connection
from fleet_provider.schedulers.ray.decisions import Cluster
from fleet_provider.schedulers.ray.job import RayJob, find_job, read_job, read_posted, with_posted
from fleet_provider.spec import Spec

_END_TIMEOUT = 60


class RayJobs:
    def __init__(self, fleets: Sequence[tuple[FleetRecord[Spec], Sequence[Cluster] | None]]) -> None:
        """`fleets` is as for `list_posted`."""
        self._fleets = fleets
        self._clusters = [cluster for _, clusters in fleets for cluster in clusters or ()]
        self._jobs: list[RayJob] | None = None
        self.has_clusters = bool(self._clusters)
        self.unseen: dict[str, str] = {}

    async def rows(self) -> list[QueueRow]:
        asked, posted = await asyncio.gather(self._asked(), list_posted(self._fleets))
        return with_posted([_Handle(job).row for job in asked], posted)

    async def find(self, word: str) -> "_Handle | None":
        if found := find_job(await self._asked(), word):
            return _Handle(found)
        if any(row.job.submission.id.startswith(word) for row in await list_posted(self._fleets)):
            raise FleetError(
                f"Job {word} is Ray's. Use the stack and the login that started Ray, or `ray job`."
            )
        return None

    async def _asked(self) -> list[RayJob]:
        if self._jobs is None:
            self._jobs, self.unseen = await list_jobs(self._clusters)
        return self._jobs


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


@dataclass(frozen=True)
class _Handle:
    found: RayJob

    @property
    def row(self) -> QueueRow:
        return QueueRow.of(self.found.cluster.fleet, self.found.job, self.found.cluster.owner.resource)

    async def read_logs(self, sink: LogSink, reporter: Reporter, *, tail: int | None, follow: bool) -> Job:
        found = self.found
        _require_submitted(found, "keeps no log of it")
        sink.begin(found.id, 1)
        async with open_connection(found.cluster) as connection:
            shown = 0
            if tail is not None or not follow:
                text = await connection.dashboard.log(found.id)
                shown, lines = len(text), text.splitlines(keepends=True)
                text = text if tail is None else "".join(lines[max(len(lines) - tail, 0) :])
                sink.write(None, text.encode(errors="replace"))
            if not follow:
                return found.job
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            async for data in connection.dashboard.follow(found.id):
                text = decoder.decode(data)
                if room := sink.write(None, text[shown:].encode(errors="replace")):
                    await room
                shown = max(shown - len(text), 0)
            return (await _ended(connection, found)).job

    async def cancel(self, only_of: str | None) -> QueueRow:
        if not self.found.job.is_active:
            return self.row
        self.row.require_owner(only_of)
        _require_submitted(self.found, "cannot stop it; end its process")
        async with open_connection(self.found.cluster) as connection:
            await connection.dashboard.stop(self.found.id)
            return _Handle(await _ended(connection, self.found)).row

    def reach(self) -> NoReturn:
        raise FleetError(f"Job {self.found.id} is Ray's, and has no folder or node of its own.")

    async def entrance(self, node: str, argv: Sequence[str]) -> NoReturn:
        self.reach()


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
