"""Finds a job by its id or its name: on the nodes, in the journal, or in a Ray cluster."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from fleet_provider.actions.source import FleetSource
from fleet_provider.engine.credentials import stack_of
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.jobs import history, queue
from fleet_provider.lifecycle.jobs.connection import FleetConnection, open_connections
from fleet_provider.lifecycle.jobs.queue import FoundJob, JobListing
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store import journal
from fleet_provider.planning.jobs.job import NoSuchJob
from fleet_provider.planning.jobs.queue_row import QueueRow, meant_by
from fleet_provider.schedulers.ray import jobs as ray
from fleet_provider.schedulers.ray.job import RayJob, find_job


@dataclass
class JobFinder:
    source: FleetSource
    fleets: Sequence[SavedFleet]
    connections: Sequence[FleetConnection]
    listing: JobListing
    _rays: tuple[Sequence[RayJob], dict[str, str]] | None = None

    async def find(self, word: str) -> FoundJob | QueueRow | RayJob:
        """A bare row is a job whose fleet has gone. Ray comes last, so that a dead head delays no other."""
        listed = {found.job.submission.id for found in self.listing.jobs}
        former = await former_jobs(self.source, self.fleets, about=word)
        ours: list[FoundJob | QueueRow] = [*self.listing.jobs]
        ours += (row for row in former if row.job.submission.id not in listed)
        if (place := meant_by(word, self.source.person, [found.job for found in ours])) is not None:
            return ours[place]
        if self._rays is None:
            self._rays = await ray.list_jobs([cluster for fleet in self.fleets for cluster in fleet.rays])
        rays, unseen = self._rays
        if found := find_job(rays, word):
            return found
        if any(
            row.job.submission.id.startswith(word) for row in await posted_ray_jobs(self.source, self.fleets)
        ):
            raise FleetError(
                f"Job {word} is Ray's. Use the stack and the login that started Ray, or `ray job`."
            )
        raise NoSuchJob(word, {**self.listing.unseen, **unseen})


@asynccontextmanager
async def open_finder(source: FleetSource, reporter: Reporter, about: str) -> AsyncIterator[JobFinder]:
    """`about` is the one job that will be sought, or is empty."""
    fleets = await source.fleets(None, reporter)
    is_rays = (about.startswith("raysubmit_") or "/" in about) and any(fleet.rays for fleet in fleets)
    async with open_connections(
        [] if is_rays else [fleet.record for fleet in fleets], reporter
    ) as connections:
        yield JobFinder(source, fleets, connections, await queue.list_jobs(connections, about))


async def posted_ray_jobs(source: FleetSource, fleets: Sequence[SavedFleet]) -> list[QueueRow]:
    return await ray.list_posted(
        [(fleet.record, None if source.from_file else fleet.rays) for fleet in fleets]
    )


async def former_jobs(
    source: FleetSource, present: Sequence[SavedFleet], *, fleet: str | None = None, about: str = ""
) -> list[QueueRow]:
    """Returns the journal's jobs of the fleets that the source's stacks no longer have."""
    ids = {saved.record.id for saved in present}
    owners = {
        (stack_of(saved.record.desired.owner), saved.record.desired.owner.resource) for saved in present
    }
    entries = [
        entry
        for entry in await journal.read_jobs(about)
        if entry.fleet_id not in ids
        and ((entry.stack, entry.resource) in owners or fleet in (None, entry.fleet, entry.resource))
    ]
    stacks = {stack for stack, _ in owners}
    if source.from_file:
        # An export may hold only some of a stack's fleets.
        entries = [entry for entry in entries if (entry.stack, entry.resource) in owners]
    elif (source.all_stacks or not present) and (others := {entry.stack for entry in entries} - stacks):
        stacks |= await source.stack_names(others)
    return await history.of_former_fleets([entry for entry in entries if entry.stack in stacks])
