"""Lists, follows and cancels jobs, whether the launcher, Slurm or Ray runs them.

A job is given by its id, by the start of that, or by the name that the person gave it.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from fleet_provider.actions.job_finder import open_finder
from fleet_provider.actions.source import FleetSource, Memory
from fleet_provider.errors import FleetError, NoSuchTarget
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.jobs.job import Job
from fleet_provider.planning.jobs.queue_row import QueueRow, newest_first
from fleet_provider.schedulers.protocol import JobHandle, LogSink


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
    fleets, missing, source = [], None, replace(source, memory=source.memory or Memory())
    try:
        fleets = await source.fleets(name, reporter)
    except NoSuchTarget as error:
        missing = error
    async with open_finder(source, fleets, reporter, only_fleet=name) as finder:
        answers = await asyncio.gather(*(scheduler.rows() for scheduler in finder.schedulers))
    rows = [row for answer in answers for row in answer]
    if missing and not rows:
        raise missing
    # The journal has Slurm's ended jobs too, for the day when Slurm has gone.
    in_slurm = {row.key for row in rows if row.slurm}
    rows = [row for row in rows if (row.slurm or row.key not in in_slurm) and (row.may_run or not active)]
    shown = [row for row in rows if all_users or row.may_belong_to(source.person)]
    return Queue(tuple(sorted(shown, key=newest_first)), len(rows) - len(shown), finder.unseen)


@asynccontextmanager
async def open_job(source: FleetSource, job: str, reporter: Reporter) -> AsyncIterator[JobHandle]:
    """Raises `NoSuchJob`."""
    async with open_finder(source, await source.fleets(None, reporter), reporter, only_job=job) as finder:
        yield await finder.find(job)


async def find_job(source: FleetSource, job: str, reporter: Reporter) -> QueueRow:
    async with open_job(source, job, reporter) as found:
        return found.row


async def read_logs(
    source: FleetSource, job_id: str, reporter: Reporter, sink: LogSink, *, tail: int | None, follow: bool
) -> Job:
    async with open_job(source, job_id, reporter) as found:
        return await found.read_logs(sink, reporter, tail=tail, follow=follow)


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


async def cancel_jobs(
    source: FleetSource, jobs: Sequence[str], reporter: Reporter, *, all_users: bool
) -> tuple[tuple[Cancellation, ...], dict[str, FleetError]]:
    """Cancels all that it can. Returns those, and the error of each other job."""
    only_of = None if all_users else source.person
    fleets = await source.fleets(None, reporter)
    async with open_finder(source, fleets, reporter, only_job=jobs[0] if len(jobs) == 1 else "") as finder:
        found, failures = await each(dict.fromkeys(jobs), finder.find_surely, at_once=1)

        async def cancel(word: str) -> Cancellation:
            was_active = found[word].row.job.is_active
            return Cancellation(await found[word].cancel(only_of), was_active)

        # A job may have been given both by its name and by its id.
        rows = {word: job.row for word, job in found.items()}
        words = {(row.fleet_id, row.ray, row.job.submission.id): word for word, row in rows.items()}
        done, refusals = await each(words.values(), cancel)
    return tuple(done.values()), failures | refusals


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
