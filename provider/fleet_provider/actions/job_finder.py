"""Asks the launcher, Slurm and Ray for their jobs, and decides whose job an id or a name means."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from fleet_provider.actions.launcher_jobs import LauncherJobs
from fleet_provider.actions.source import FleetSource
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.lifecycle.reporter import Reporter, Silent
from fleet_provider.planning.jobs.job import NoSuchJob
from fleet_provider.planning.jobs.queue_row import recency
from fleet_provider.schedulers.protocol import JobHandle, Scheduler
from fleet_provider.schedulers.ray.jobs import RayJobs
from fleet_provider.schedulers.slurm.jobs import SlurmJobs


@dataclass(frozen=True)
class JobFinder:
    launcher: LauncherJobs
    slurm: SlurmJobs
    ray: RayJobs

    @property
    def schedulers(self) -> tuple[Scheduler, ...]:
        return self.launcher, self.slurm, self.ray

    @property
    def unseen(self) -> dict[str, str]:
        return {place: why for scheduler in self.schedulers for place, why in scheduler.unseen.items()}

    async def find(self, word: str) -> JobHandle:
        """Asks one after another, so that a dead controller or head delays no job that is found before."""
        for scheduler in self._that_may_have(word):
            if not (found := await scheduler.find(word)):
                continue
            job = found.row.job
            # Slurm may have a later run of the name, or know more than the journal does of its own job.
            may_be_slurms = scheduler is self.launcher and not job.is_active and word == job.submission.name
            later = await self.slurm.find(word) if may_be_slurms else None
            if later and (later.row.key == found.row.key or recency(later.row.job) >= recency(job)):
                return later
            return found
        raise NoSuchJob(word, self.unseen)

    def _that_may_have(self, word: str) -> Sequence[Scheduler]:
        # Beside Slurm, even a silent one, a number is no start of an id of ours. It may be a whole one.
        if self.slurm.may_number(word) and not re.fullmatch("[0-9]{8}", word):
            return [self.slurm]
        if self.ray.has_clusters and (word.startswith("raysubmit_") or "/" in word):
            return [self.ray]
        return self.schedulers


@asynccontextmanager
async def open_finder(
    source: FleetSource,
    fleets: Sequence[SavedFleet],
    reporter: Reporter,
    *,
    only_fleet: str | None = None,
    only_job: str = "",
) -> AsyncIterator[JobFinder]:
    """Connects to a fleet only when it is first asked."""
    async with AsyncExitStack() as stack:
        slurms = [(fleet.record, fleet.slurm_controller) for fleet in fleets if fleet.slurm_controller]
        saved = (await source.saved(Silent()))[0] if slurms and only_fleet else fleets
        has_several = sum(bool(fleet.slurm_controller) for fleet in saved) > 1
        yield JobFinder(
            LauncherJobs(source, fleets, reporter, stack, only_fleet, only_job),
            SlurmJobs(slurms, source.person, stack, names_fleets=has_several),
            RayJobs([(fleet.record, None if source.from_file else fleet.rays) for fleet in fleets]),
        )
