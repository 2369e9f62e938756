"""Asks the launcher, Slurm and Ray for their jobs, and decides whose job an id or a name means."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleet_provider.actions.launcher_jobs import LauncherJobs
from fleet_provider.actions.source import FleetSource
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.errors import CouldNotAsk
from fleet_provider.lifecycle.reporter import Reporter, Silent
from fleet_provider.planning.jobs.job import NoSuchJob
from fleet_provider.planning.jobs.queue_row import recency
from fleet_provider.schedulers.protocol import JobHandle, Scheduler
from fleet_provider.schedulers.ray.jobs import RayJobs

if TYPE_CHECKING:
    from fleet_provider.schedulers.slurm.jobs import SlurmJobs


@dataclass(frozen=True)
class JobFinder:
    launcher: LauncherJobs
    slurm: "SlurmJobs | None"
    ray: RayJobs

    @property
    def schedulers(self) -> tuple[Scheduler, ...]:
        return (self.launcher, self.slurm, self.ray) if self.slurm else (self.launcher, self.ray)

    @property
    def unseen(self) -> dict[str, str]:
        return {place: why for scheduler in self.schedulers for place, why in scheduler.unseen.items()}

    async def find(self, word: str) -> JobHandle:
        """Asks one after another, so that a dead controller or head delays no job that is found before."""
        for search in self._searches(word):
            if found := await search(word):
                return found
        raise NoSuchJob(word, self.unseen)

    async def find_surely(self, word: str) -> JobHandle:
        """Like `find`, but raises if a Slurm that does not answer may have the job that is meant."""
        found = await self.find(word)
        job = found.row.job
        is_plain = word == job.submission.id or (word == job.submission.name and job.is_active)
        if self.slurm and self.slurm.unseen and not is_plain and self._last_run in self._searches(word):
            place, why = next(iter(self.slurm.unseen.items()))
            raise CouldNotAsk(
                f"{place} may have a job named {word}. {why} If you mean {job.submission.id}, give that id."
            )
        return found

    def _searches(self, word: str) -> Sequence[Callable[[str], Awaitable[JobHandle | None]]]:
        is_whole_id = re.fullmatch("[0-9a-f]{8}", word)
        # Beside Slurm, even a silent one, a number is no start of an id of ours.
        if self.slurm and self.slurm.may_number(word) and not is_whole_id:
            return [self.slurm.find]
        if self.ray.has_clusters and (word.startswith("raysubmit_") or "/" in word):
            return [self.ray.find]
        if self.slurm and not is_whole_id:
            # A name such as `a1` is also the start of an id.
            return [self._last_run, self.launcher.find, self.ray.find]
        return [scheduler.find for scheduler in self.schedulers]

    async def _last_run(self, name: str) -> JobHandle | None:
        own = await self.launcher.find(name, only_names=True)
        if not self.slurm or (own and own.row.job.is_active) or not (queued := await self.slurm.find(name)):
            return own
        # Slurm knows more of its own job than the journal does.
        is_older = own and own.row.key != queued.row.key and recency(queued.row.job) < recency(own.row.job)
        return own if is_older else queued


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
        slurm = None
        if slurms := [(fleet.record, fleet.slurm_controller) for fleet in fleets if fleet.slurm_controller]:
            # A stack without Slurm is spared the time that this takes.
            from fleet_provider.schedulers.slurm.jobs import SlurmJobs

            saved = (await source.saved(Silent()))[0] if only_fleet else fleets
            has_several = sum(bool(fleet.slurm_controller) for fleet in saved) > 1
            slurm = SlurmJobs(slurms, source.person, stack, names_fleets=has_several)
        yield JobFinder(
            LauncherJobs(source, fleets, reporter, stack, only_fleet, only_job),
            slurm,
            RayJobs([(fleet.record, None if source.from_file else fleet.rays) for fleet in fleets]),
        )
