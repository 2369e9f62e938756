"""One queue over our own jobs and those of Ray clusters."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from fleet_provider.cli.views.jobs import QueueRow
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.lifecycle.jobs.queue import cancel_job, collect_jobs
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.jobs.job import Job, NoSuchJob
from fleet_provider.schedulers.ray import jobs as ray
from fleet_provider.schedulers.ray.job import RayJob, could_be_ours, find_job
from fleet_provider.spec import Spec

T = TypeVar("T")


async def entries(fleets: Sequence[SavedFleet], reporter: Reporter) -> tuple[list[QueueRow], dict[str, str]]:
    """The jobs, newest first, and by node or cluster why some may be missing."""
    ours, (rays, unseen) = await asyncio.gather(
        collect_jobs([one.record for one in fleets], reporter),
        ray.list_jobs([cluster for one in fleets for cluster in one.rays]),
    )
    found = [*(QueueRow(one.site.record, one.job) for one in ours.jobs), *map(QueueRow.of_ray, rays)]
    return sorted(found, key=lambda one: -one.job.submission.submitted), {**ours.unseen, **unseen}


def with_job(
    fleets: Sequence[SavedFleet],
    job_id: str,
    if_ours: Callable[[list[FleetRecord[Spec]]], T],
    if_rays: Callable[[RayJob], T],
) -> T:
    """Ours come first, so that a dead Ray head does not delay them."""
    clusters, unseen = [cluster for one in fleets for cluster in one.rays], {}
    if could_be_ours(job_id) or not clusters:
        try:
            return if_ours([one.record for one in fleets])
        except NoSuchJob as error:
            unseen = dict(error.unseen)
    listed, unseen_rays = asyncio.run(ray.list_jobs(clusters))
    if found := find_job(listed, job_id):
        return if_rays(found)
    raise NoSuchJob(job_id, unseen | unseen_rays)


def cancel(
    fleets: Sequence[SavedFleet], job_id: str, only_of: str | None, reporter: Reporter
) -> tuple[Job, QueueRow]:
    """The job before and after."""

    def ours(records: list[FleetRecord[Spec]]) -> tuple[Job, QueueRow]:
        found, after = asyncio.run(cancel_job(records, job_id, only_of, reporter))
        return found.job, QueueRow(found.site.record, after)

    def rays(found: RayJob) -> tuple[Job, QueueRow]:
        return found.job, QueueRow.of_ray(asyncio.run(ray.cancel(found, only_of)))

    return with_job(fleets, job_id, ours, rays)
