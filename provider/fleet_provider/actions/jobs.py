"""Lists, follows and cancels jobs: both those that `run` started and those of Ray clusters."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from fleet_provider.actions.source import FleetSource
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.lifecycle.jobs import logs, queue
from fleet_provider.lifecycle.jobs.connection import open_connections
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.jobs.job import Job, NoSuchJob
from fleet_provider.schedulers.ray import jobs as ray
from fleet_provider.schedulers.ray.job import RayJob, could_be_ours, find_job
from fleet_provider.spec import Spec

T = TypeVar("T")


class LogSink(Protocol):
    def begin(self, job_id: str, ranks: int) -> None:
        """Learns whose logs follow. It is called once, before the first `write`."""

    def write(self, node: str | None, data: bytes) -> None:
        """Takes the next piece of a node's log. The node is None for Ray, which keeps one log for all."""


@dataclass(frozen=True)
class QueueRow:
    record: FleetRecord[Spec]
    job: Job
    ray: str | None = None
    """The name of the Ray cluster that runs the job."""

    @classmethod
    def of_ray(cls, found: RayJob) -> "QueueRow":
        return cls(found.cluster.fleet, found.job, found.cluster.owner.resource)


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
    fleets = await source.fleets(name, reporter)
    ours, (rays, unseen) = await asyncio.gather(
        queue.collect_jobs([fleet.record for fleet in fleets], reporter),
        ray.list_jobs([cluster for fleet in fleets for cluster in fleet.rays]),
    )
    rows = [
        *(QueueRow(found.connection.record, found.job) for found in ours.jobs),
        *map(QueueRow.of_ray, rays),
    ]
    rows = [row for row in rows if row.job.is_active or not active]
    rows.sort(key=lambda row: -row.job.submission.submitted)
    shown = tuple(row for row in rows if all_users or row.job.submission.may_belong_to(source.person))
    return Queue(shown, len(rows) - len(shown), {**ours.unseen, **unseen})


async def read_logs(
    source: FleetSource, job_id: str, reporter: Reporter, sink: LogSink, *, tail: int | None, follow: bool
) -> Job:
    """Sends the job's logs to `sink`, and returns the job. With `follow`, it waits for the job to end."""

    async def of_ours(records: list[FleetRecord[Spec]]) -> Job:
        async with open_connections(records, reporter) as connections:
            listing = await queue.list_jobs(connections)
            found = await queue.without_stragglers(listing.find(job_id))
            for node, why in listing.hiding(found).items():
                reporter.warn(f"A log on {node} may be missing. {why}")
            sink.begin(found.job.submission.id, found.job.submission.size)
            if follow:
                return await logs.follow(found.connection, found.job, tail, sink.write, reporter)
            await logs.print_logs(found.connection, found.job, tail, sink.write)
            return found.job

    async def of_ray(found: RayJob) -> Job:
        def write(text: str) -> None:
            sink.write(None, text.encode(errors="replace"))

        sink.begin(found.id, 1)
        return (await ray.print_log(found, tail, write, follows=follow)).job

    return await _with_job(await source.fleets(None, reporter), job_id, of_ours, of_ray)


async def cancel_job(
    source: FleetSource, job_id: str, reporter: Reporter, *, all_users: bool
) -> Cancellation:
    only_of = None if all_users else source.person

    async def of_ours(records: list[FleetRecord[Spec]]) -> Cancellation:
        found, after = await queue.cancel_job(records, job_id, only_of, reporter)
        return Cancellation(QueueRow(found.connection.record, after), found.job.is_active)

    async def of_ray(found: RayJob) -> Cancellation:
        return Cancellation(QueueRow.of_ray(await ray.cancel(found, only_of)), found.job.is_active)

    return await _with_job(await source.fleets(None, reporter), job_id, of_ours, of_ray)


async def _with_job(
    fleets: Sequence[SavedFleet],
    job_id: str,
    of_ours: Callable[[list[FleetRecord[Spec]]], Awaitable[T]],
    of_ray: Callable[[RayJob], Awaitable[T]],
) -> T:
    """Tries our own jobs before Ray's, so that a dead Ray head does not delay them."""
    clusters, unseen = [cluster for fleet in fleets for cluster in fleet.rays], {}
    if could_be_ours(job_id) or not clusters:
        try:
            return await of_ours([fleet.record for fleet in fleets])
        except NoSuchJob as error:
            unseen = dict(error.unseen)
    listed, unseen_rays = await ray.list_jobs(clusters)
    if found := find_job(listed, job_id):
        return await of_ray(found)
    raise NoSuchJob(job_id, unseen | unseen_rays)
