"""Puts a job together from what each of its nodes says of its own rank."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from fleet_provider.errors import FleetError
from fleet_provider.model.wording import bulleted

Phase = Literal["starting", "running", "exited", "cancelled", "stopped", "abandoned", "lost"]
"""A rank is `stopped` if another failed, `abandoned` if it never started, and `lost` if it left no result."""

Status = Literal["starting", "running", "succeeded", "failed", "cancelled", "unknown"]

_INTERRUPTED = 130


class NoSuchJob(FleetError):
    def __init__(self, job_id: str, unseen: Mapping[str, str]) -> None:
        """`unseen` has, for each place whose jobs could not be listed, the reason."""
        problem = f"No node has a job {job_id!r}. `pulumi-fleet queue --all-users` lists them."
        lines = [f"{place}: {why}" for place, why in unseen.items()]
        super().__init__(bulleted(f"{problem} It may be on one of these:", lines) if lines else problem)
        self.unseen = unseen


@dataclass(frozen=True)
class Submission:
    """The facts of a job that each of its nodes stores, and that every login can read."""

    id: str
    user: str
    """The person who submitted it. A team often shares one login."""
    command: str
    size: int
    submitted: int

    def may_belong_to(self, person: str) -> bool:
        """Ray records no owner, unless the job's metadata has a `user`."""
        return self.user in ("", person)


@dataclass(frozen=True)
class Rank:
    submission: Submission
    rank: int
    login: str
    phase: Phase
    exit_code: int | None = None
    started: int | None = None
    ended: int | None = None
    node: str = ""

    @property
    def is_alive(self) -> bool:
        return self.phase in ("starting", "running")

    @property
    def went_wrong(self) -> bool:
        return not self.is_alive and self.exit_code != 0


@dataclass(frozen=True)
class Job:
    submission: Submission
    ranks: tuple[Rank, ...]
    """The ranks that could be seen, in order."""

    @property
    def is_active(self) -> bool:
        return any(rank.is_alive for rank in self.ranks)

    @property
    def status(self) -> Status:
        phases = {rank.phase for rank in self.ranks}
        if self.is_active:
            return "starting" if phases == {"starting"} else "running"
        if "cancelled" in phases:
            return "cancelled"
        if self.culprit:
            return "failed"
        return "succeeded" if len(self.ranks) >= self.submission.size else "unknown"

    @property
    def culprit(self) -> Rank | None:
        """The rank that failed first. A rank that was only stopped counts last."""
        wrong = (rank for rank in self.ranks if rank.went_wrong)
        return min(wrong, key=lambda rank: (rank.phase == "stopped", rank.ended or 0), default=None)

    @property
    def stragglers(self) -> tuple[Rank, ...]:
        """The ranks that still run although the job cannot succeed."""
        return tuple(rank for rank in self.ranks if rank.is_alive) if self.culprit else ()

    @property
    def exit_code(self) -> int | None:
        if self.status == "failed" and self.culprit:
            return self.culprit.exit_code or 1
        return {"succeeded": 0, "cancelled": _INTERRUPTED}.get(self.status)

    @property
    def started(self) -> int | None:
        return min((rank.started for rank in self.ranks if rank.started), default=None)

    @property
    def ended(self) -> int | None:
        return (
            None if self.is_active else max((rank.ended for rank in self.ranks if rank.ended), default=None)
        )


def assemble(ranks: Iterable[Rank]) -> tuple[Job, ...]:
    """Groups ranks into jobs, and returns the newest first."""
    by_job: dict[str, dict[int, Rank]] = {}
    for rank in ranks:
        by_job.setdefault(rank.submission.id, {}).setdefault(rank.rank, rank)
    ordered = (tuple(seen[number] for number in sorted(seen)) for seen in by_job.values())
    jobs = (Job(seen[0].submission, seen) for seen in ordered)
    return tuple(sorted(jobs, key=lambda job: (-job.submission.submitted, job.submission.id)))
