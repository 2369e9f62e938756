"""Lists jobs by asking every node, and cancels them."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.jobs.connection import FleetConnection, open_connections
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted, counted, some
from fleet_provider.planning.jobs.job import Job, NoSuchJob, Rank, assemble
from fleet_provider.spec import Spec


@dataclass(frozen=True)
class FoundJob:
    connection: FleetConnection
    job: Job


@dataclass(frozen=True)
class JobListing:
    jobs: tuple[FoundJob, ...]
    """The newest comes first."""
    unseen: Mapping[str, str]
    """Why some or all of a node's jobs could not be listed, by node name."""

    def find(self, job_id: str) -> FoundJob:
        """Returns the job whose id starts with `job_id`."""
        matches = [found for found in self.jobs if job_id and found.job.submission.id.startswith(job_id)]
        if len(matches) > 1:
            ids = some(found.job.submission.id for found in matches)
            raise FleetError(f"{job_id!r} begins the ids of several jobs: {ids}. Give more of it.")
        if matches:
            return matches[0]
        raise NoSuchJob(job_id, self.unseen)

    def hiding(self, found: FoundJob) -> dict[str, str]:
        """Returns the unseen nodes that may have the job's other ranks."""
        if len(found.job.ranks) >= found.job.submission.size:
            return {}
        return {node: why for node, why in self.unseen.items() if node in found.connection.logins}


async def collect_jobs(records: Sequence[FleetRecord[Spec]], reporter: Reporter) -> JobListing:
    async with open_connections(records, reporter) as connections:
        listing = await list_jobs(connections)
        return replace(listing, jobs=tuple(await asyncio.gather(*map(without_stragglers, listing.jobs))))


async def list_jobs(connections: Sequence[FleetConnection]) -> JobListing:
    listings = await asyncio.gather(*map(_list_fleet, connections))
    jobs = (found for listing in listings for found in listing.jobs)
    unseen = {node: why for listing in listings for node, why in listing.unseen.items()}
    return JobListing(tuple(sorted(jobs, key=lambda found: -found.job.submission.submitted)), unseen)


async def _list_fleet(connection: FleetConnection) -> JobListing:
    answers, failures = await each(
        connection.logins, lambda node: connection.jobs.ranks(connection.logins[node])
    )
    unseen = {node: str(error) for node, error in failures.items()}
    ranks: list[Rank] = []
    for node, (read, unreadable) in answers.items():
        ranks += (replace(rank, node=node) for rank in read)
        if unreadable:
            records = counted(len(unreadable), "job record")
            unseen[node] = f"It has {records} that this version cannot read: {some(unreadable)}."
    return JobListing(tuple(FoundJob(connection, job) for job in assemble(ranks)), unseen)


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
    return replace(job, ranks=ranks), {rank.node: error for rank, error in failures.items()}


async def without_stragglers(found: FoundJob) -> FoundJob:
    """Stops the rest of a job that has failed, where its ranks could not tell each other."""
    connection, job = found.connection, found.job
    if any(rank.login == connection.jobs.login(connection.logins[rank.node]) for rank in job.stragglers):
        job, _ = await stop_ranks(connection, job, "stopped")
    return FoundJob(connection, job)


async def cancel_job(
    records: Sequence[FleetRecord[Spec]], job_id: str, only_of: str | None, reporter: Reporter
) -> tuple[FoundJob, Job]:
    """Cancels a job, and returns it before and after. Raises unless every rank is seen to have ended."""
    async with open_connections(records, reporter) as connections:
        listing = await list_jobs(connections)
        found = listing.find(job_id)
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
    return found, job
