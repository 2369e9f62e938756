"""Lists jobs by asking every node and the journal, and cancels them."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.hurry import hurried
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.jobs import history
from fleet_provider.lifecycle.jobs.connection import FleetConnection, open_connections
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store import journal
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted, counted, some
from fleet_provider.planning.jobs.job import UNKNOWN_RANK, Job, Rank, assemble
from fleet_provider.planning.jobs.queue_row import QueueRow, meant_by, newest_first
from fleet_provider.spec import Spec


@dataclass(frozen=True)
class FoundJob:
    connection: FleetConnection
    row: QueueRow
    shown: frozenset[int]
    """The ranks that their nodes show. The others are known from the journal."""

    @property
    def job(self) -> Job:
        return self.row.job

    def with_job(self, job: Job) -> "FoundJob":
        return replace(self, row=replace(self.row, job=job))


@dataclass(frozen=True)
class JobListing:
    jobs: tuple[FoundJob, ...]
    """The newest comes first."""
    unseen: Mapping[str, str]
    """Why some or all of a node's jobs could not be listed, by node name."""

    def has_whole(self, word: str, person: str) -> bool:
        """Whether the nodes show every rank of the job meant, so that no other node matters."""
        if (place := meant_by(word, person, [found.job for found in self.jobs])) is None:
            return False
        found = self.jobs[place]
        job = found.job.submission
        # Another node may have a later run of a name that has ended.
        is_meant = word == job.id or (word == job.name and found.job.is_active)
        return is_meant and len(found.shown - {UNKNOWN_RANK}) >= job.size

    def hiding(self, found: FoundJob) -> dict[str, str]:
        """Returns the unseen nodes that may have the job's other ranks."""
        if len(found.row.ranks) >= found.job.submission.size:
            return {
                rank.node: self.unseen.get(rank.node, "It cannot be reached.")
                for rank in found.row.unreachable
            }
        return {node: why for node, why in self.unseen.items() if node in found.connection.logins}


async def collect_jobs(records: Sequence[FleetRecord[Spec]], reporter: Reporter) -> JobListing:
    async with open_connections(records, reporter) as connections:
        listing = await list_jobs(connections)
        return replace(listing, jobs=tuple(await asyncio.gather(*map(without_stragglers, listing.jobs))))


async def list_jobs(connections: Sequence[FleetConnection], about: str = "") -> JobListing:
    """Asks the nodes, adds what only the journal has, and records the ends that are new.

    Given `about`, a job's name or the start of its id, it spares itself the journal's entries of other jobs.
    """
    listings = await asyncio.gather(*(_list_fleet(connection, about) for connection in connections))
    jobs = (found for listing in listings for found in listing.jobs)
    unseen = {node: why for listing in listings for node, why in listing.unseen.items()}
    return JobListing(tuple(sorted(jobs, key=lambda found: newest_first(found.row))), unseen)


async def seek_job(connections: Sequence[FleetConnection], word: str, person: str) -> JobListing:
    """Like `list_jobs`, but does not wait for hosts that lag if the others have the whole job."""
    with hurried() as hurry:
        listing = await list_jobs(connections, word)
    if hurry.passed_over and not listing.has_whole(word, person):
        return await list_jobs(connections, word)
    return listing


async def _list_fleet(connection: FleetConnection, about: str) -> JobListing:
    record = connection.record
    # A fleet that took another's place may have the same `job_dir`, and so know how that one's jobs ended.
    entries = await journal.read_jobs("" if record.spec.job_dir else record.id, about)
    answers, failures = await each(
        connection.logins, lambda node: connection.jobs.ranks(connection.logins[node])
    )
    unseen = {node: str(error) for node, error in failures.items()}
    ranks: list[Rank] = []
    shown: dict[str, set[int]] = defaultdict(set)
    for node, (read, unreadable) in answers.items():
        ranks += (replace(rank, node=node) for rank in read)
        if unreadable:
            records = counted(len(unreadable), "job record")
            unseen[node] = f"It has {records} that this version cannot read: {some(unreadable)}."
    for rank in ranks:
        shown[rank.submission.id].add(rank.rank)
    entries = await history.with_kept_ends(connection, list(answers), entries, shown)
    entries = [entry for entry in entries if entry.fleet_id == record.id]
    rows = await history.completed(record, entries, assemble(ranks), answers.keys() - unseen.keys())
    return JobListing(
        tuple(FoundJob(connection, row, frozenset(shown[row.job.submission.id])) for row in rows), unseen
    )


async def stop_ranks(
    connection: FleetConnection, job: Job, why: Literal["cancelled", "stopped"]
) -> tuple[Job, dict[str, FleetError]]:
    """Stops the running ranks. Returns the job as it is afterwards, and the failures by node."""
    alive = [rank for rank in job.ranks if rank.is_alive]
    ends, failures = await each(
        alive, lambda rank: connection.jobs.stop(connection.logins[rank.node], job.submission.id, why)
    )
    # A rank that had not started leaves no record.
    after = {rank: replace(end or replace(rank, phase=why), node=rank.node) for rank, end in ends.items()}
    ranks = tuple(after.get(rank, rank) for rank in job.ranks)
    if ends:
        await history.note_ends(replace(job, ranks=ranks))
    return replace(job, ranks=ranks), {rank.node: error for rank, error in failures.items()}


async def without_stragglers(found: FoundJob) -> FoundJob:
    """Stops the rest of a job that has failed, where its ranks could not tell each other."""
    connection, job = found.connection, found.job
    if any(rank.login == connection.jobs.login(connection.logins[rank.node]) for rank in job.stragglers):
        job, _ = await stop_ranks(connection, job, "stopped")
    return found.with_job(job)


async def cancel(listing: JobListing, found: FoundJob, only_of: str | None) -> QueueRow:
    """Cancels a job, and returns it as it is afterwards. Raises unless every rank is seen to have ended."""
    submission = found.job.submission
    if found.job.is_active and only_of not in (None, submission.user):
        raise FleetError(f"Job {submission.id} belongs to {submission.user}. To end it, add --all-users.")
    job, failures = await stop_ranks(found.connection, found.job, "cancelled")
    problems = {
        rank.node: "its processes do not end, even when killed" for rank in job.ranks if rank.is_alive
    }
    problems |= {node: str(error) for node, error in failures.items()} | listing.hiding(found)
    if problems:
        lines = (f"{node}: {problem}" for node, problem in problems.items())
        raise FleetError(bulleted(f"Job {submission.id} may still run on these nodes:", lines))
    return found.with_job(job).row
