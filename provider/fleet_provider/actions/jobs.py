"""Lists, follows and cancels jobs: both those that `run` started and those of Ray clusters.

A job is given by its id, by the start of that, or by the name that the person gave it.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Protocol
from urllib.parse import quote

from fleet_provider.actions.job_finder import JobFinder, former_jobs, open_finder, posted_ray_jobs
from fleet_provider.actions.source import FleetSource
from fleet_provider.errors import FleetError, NoSuchTarget
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.jobs import logs, queue
from fleet_provider.lifecycle.jobs.connection import FleetConnection
from fleet_provider.lifecycle.jobs.queue import FoundJob
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.jobs.job import Job, Rank
from fleet_provider.planning.jobs.queue_row import QueueRow, newest_first
from fleet_provider.schedulers.ray import jobs as ray
from fleet_provider.schedulers.ray.job import RayJob, with_posted

# A job that only the journal has is listed for this long after its end.
_LISTED_SECONDS = 30 * 86_400


class LogSink(Protocol):
    def begin(self, job_id: str, ranks: int) -> None:
        """Learns whose logs follow. It is called once, before the first `write`."""

    def write(self, node: str | None, data: bytes) -> None:
        """Takes the next piece of a node's log. The node is None for Ray, which keeps one log for all."""


@dataclass(frozen=True)
class Queue:
    rows: tuple[QueueRow, ...]
    """The newest job comes first."""
    hidden: int
    """How many jobs of other users are left out."""
    unseen: Mapping[str, str]
    """Why jobs may be missing, by node or cluster."""


@dataclass(frozen=True)
class Cancellation:
    row: QueueRow
    was_active: bool


async def list_jobs(
    source: FleetSource, name: str | None, reporter: Reporter, *, all_users: bool, active: bool
) -> Queue:
    fleets, missing = [], None
    try:
        fleets = await source.fleets(name, reporter)
    except NoSuchTarget as error:
        missing = error
    ours, (rays, unseen), posted, former = await asyncio.gather(
        queue.collect_jobs([fleet.record for fleet in fleets], reporter),
        ray.list_jobs([cluster for fleet in fleets for cluster in fleet.rays]),
        posted_ray_jobs(source, fleets),
        former_jobs(source, fleets, fleet=name),
    )
    if missing and not former:
        raise missing
    since = time.time() - _LISTED_SECONDS

    def is_recent(row: QueueRow) -> bool:
        return row.may_run or (row.job.ended or row.job.submission.submitted) >= since

    # A host's next fleet shows a job that has outlived the former one.
    listed = {found.job.submission.id for found in ours.jobs}
    rows = [
        *(found.row for found in ours.jobs if found.shown or is_recent(found.row)),
        *(row for row in former if is_recent(row) and row.job.submission.id not in listed),
        *with_posted(list(map(_row, rays)), posted),
    ]
    rows = sorted((row for row in rows if row.may_run or not active), key=newest_first)
    shown = tuple(row for row in rows if all_users or row.job.submission.may_belong_to(source.person))
    return Queue(shown, len(rows) - len(shown), {**ours.unseen, **unseen})


async def find_job(source: FleetSource, job: str, reporter: Reporter) -> QueueRow:
    async with open_finder(source, reporter, job) as finder:
        return _row(await finder.find(job))


@asynccontextmanager
async def open_job(source: FleetSource, job: str, reporter: Reporter) -> AsyncIterator[FoundJob]:
    """Yields a job that `run` started, with the open connection to its fleet. Raises `NoSuchJob`."""
    async with open_finder(source, reporter, job) as finder:
        found = await finder.find(job)
        if isinstance(found, RayJob):
            raise FleetError(f"Job {found.id} is Ray's, and has no folder or node of its own.")
        if isinstance(found, QueueRow) or not found.job.ranks:
            raise FleetError(f"{_row(found).verdict} None of its nodes can be reached.")
        yield found


async def read_logs(
    source: FleetSource, job_id: str, reporter: Reporter, sink: LogSink, *, tail: int | None, follow: bool
) -> Job:
    """Sends the job's logs to `sink`, and returns the job. With `follow`, it waits for the job to end."""
    async with open_finder(source, reporter, job_id) as finder:
        found = await finder.find(job_id)
        if isinstance(found, RayJob):
            sink.begin(found.id, 1)

            def write(text: str) -> None:
                sink.write(None, text.encode(errors="replace"))

            return (await ray.print_log(found, tail, write, follows=follow)).job
        if isinstance(found, FoundJob):
            found = await queue.without_stragglers(found)
            for node, why in finder.listing.hiding(found).items():
                reporter.warn(f"A log on {node} may be missing. {why}")
        row, shown = _row(found), found.shown if isinstance(found, FoundJob) else frozenset()
        sink.begin(row.job.submission.id, row.job.submission.size)
        absent = [rank for rank in row.ranks if rank.rank not in shown]
        await _print_kept_logs(finder, row, absent, tail, sink, reporter)
        if not isinstance(found, FoundJob) or not shown:
            return row.job
        over = [rank for rank in row.job.ranks if rank in absent]
        if follow:
            return await logs.follow(found.connection, row.job, tail, sink.write, reporter, over)
        on_nodes = replace(row.job, ranks=tuple(rank for rank in row.job.ranks if rank not in over))
        await logs.print_logs(found.connection, on_nodes, tail, sink.write)
        return row.job


async def download_logs(
    source: FleetSource, job: str, folder: Path, reporter: Reporter, *, tail: int | None = None
) -> tuple[Path, ...]:
    """Saves each rank's log so far as `folder/ID-NODE.log`, and returns the files."""
    try:
        with ExitStack() as stack:
            files = _LogFiles(folder, stack)
            await read_logs(source, job, reporter, files, tail=tail, follow=False)
    except OSError as error:
        raise FleetError(f"The logs cannot be saved in {folder}: {error.strerror}.") from None
    return tuple(files.paths)


async def cancel_job(
    source: FleetSource, job_id: str, reporter: Reporter, *, all_users: bool
) -> Cancellation:
    done, failures = await cancel_jobs(source, [job_id], reporter, all_users=all_users)
    if failures:
        raise failures[job_id]
    return done[0]


async def cancel_jobs(
    source: FleetSource, jobs: Sequence[str], reporter: Reporter, *, all_users: bool
) -> tuple[tuple[Cancellation, ...], dict[str, FleetError]]:
    """Cancels all that it can. Returns those, and the error of each other job."""
    only_of = None if all_users else source.person
    async with open_finder(source, reporter, jobs[0] if len(jobs) == 1 else "") as finder:
        found, failures = await each(dict.fromkeys(jobs), finder.find, at_once=1)

        async def cancel(word: str) -> Cancellation:
            job = row = found[word]
            if isinstance(job, RayJob):
                row = await ray.cancel(job, only_of)
            elif isinstance(job, FoundJob):
                row = await queue.cancel(finder.listing, job, only_of)
            return Cancellation(_row(row), job.job.is_active)

        # A job may have been given both by its name and by its id.
        words = {(_row(job).ray, job.job.submission.id): word for word, job in found.items()}
        done, refusals = await each(words.values(), cancel)
    return tuple(done.values()), failures | refusals


def _row(found: FoundJob | QueueRow | RayJob) -> QueueRow:
    if isinstance(found, RayJob):
        return QueueRow.of(found.cluster.fleet, found.job, found.cluster.owner.resource)
    return found.row if isinstance(found, FoundJob) else found


async def _print_kept_logs(
    finder: JobFinder,
    row: QueueRow,
    absent: Sequence[Rank],
    tail: int | None,
    sink: LogSink,
    reporter: Reporter,
) -> None:
    """Prints the logs of ranks that their nodes do not show. Raises if the job has no log to be had."""
    unseen = finder.listing.unseen

    def answering(connection: FleetConnection) -> FleetConnection:
        logins = {node: login for node, login in connection.logins.items() if node not in unseen}
        return replace(connection, logins=logins)

    readers = sorted(map(answering, finder.connections), key=lambda reader: reader.record.id != row.fleet_id)
    lacking = [rank for rank in absent if not await logs.print_kept_log(readers, rank, tail, sink.write)]
    advice = "A stopped node has it once started, and a shared `job_dir` keeps logs when their nodes go."
    if len(lacking) == len(row.ranks):
        raise FleetError(f"No node that answers has a log of this job. {row.verdict} {advice}")
    for rank in lacking:
        if rank not in row.unreachable:
            reporter.warn(f"The log of {rank.node} cannot be had. {advice}")


class _LogFiles:
    """Takes the logs of one rank after another."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.paths: list[Path] = []
        self._folder, self._stack, self._job = folder, stack, ""
        self._file: BinaryIO | None = None

    def begin(self, job_id: str, ranks: int) -> None:
        self._job = job_id

    def write(self, node: str | None, data: bytes) -> None:
        path = self._folder / quote(f"{self._job}-{node}.log" if node else f"{self._job}.log", safe="")
        if self._file is None or path != self.paths[-1]:
            self._stack.close()
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = self._stack.enter_context(path.open("wb"))
            self.paths.append(path)
        self._file.write(data)
