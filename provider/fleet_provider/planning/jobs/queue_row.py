"""A job as people learn of it: what its nodes show, completed from the journal."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from fleet_provider.errors import FleetError
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import counted, some
from fleet_provider.planning.jobs.job import Job, Rank, Submission
from fleet_provider.spec import Spec


@dataclass(frozen=True)
class QueueRow:
    fleet: str
    fleet_id: str
    resource: str
    job: Job
    unknown: tuple[Rank, ...] = ()
    """The ranks that were started, and whose outcome nobody has seen. They are not among the job's."""
    ray: str | None = None
    """The name of the Ray cluster that runs the job."""
    slurm: str | None = None
    """For a job of Slurm's, the id under which its folders and the journal have it."""
    restarts: int = 0
    is_logins_own: bool = False
    """It was submitted without us, by the login that is asking, so it names no person."""

    @classmethod
    def of(cls, record: FleetRecord[Spec], job: Job, ray: str | None = None) -> "QueueRow":
        return cls(record.name, record.id, record.desired.owner.resource, job, ray=ray)

    @property
    def key(self) -> str:
        return self.slurm or self.job.submission.id

    @property
    def scheduler(self) -> str:
        return "slurm" if self.slurm else "ray" if self.ray else "launcher"

    def may_belong_to(self, person: str) -> bool:
        return self.is_logins_own or self.job.submission.may_belong_to(person)

    def require_owner(self, person: str | None) -> None:
        """Refuses to end another's job. None stands for --all-users."""
        job = self.job.submission
        if person is not None and not self.may_belong_to(person):
            raise FleetError(f"Job {job.id} belongs to {job.user}. To end it, add --all-users.")

    @property
    def ranks(self) -> tuple[Rank, ...]:
        return tuple(sorted((*self.job.ranks, *self.unknown), key=lambda rank: rank.rank))

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(rank.node for rank in self.ranks if rank.node)

    @property
    def unreachable(self) -> tuple[Rank, ...]:
        """The ranks that may still run, on nodes that are in the fleet and do not answer."""
        return tuple(rank for rank in self.unknown if not rank.lost_to)

    @property
    def may_run(self) -> bool:
        return self.job.is_active or bool(self.unreachable)

    @property
    def started(self) -> int | None:
        return min((rank.started for rank in self.ranks if rank.started), default=None)

    @property
    def cause(self) -> str | None:
        """Why the job failed, or why its state is unknown."""
        if self.job.status == "unknown" and self.unknown:
            rank = self.unknown[0]
            return f"{rank.node} {rank.lost_to or 'does not answer, and may still run it'}"
        return _cause(self.job)

    @property
    def verdict(self) -> str:
        if self.job.status == "unknown" and self.unknown:
            return f"The state of job {self.job.submission.id} is unknown: {self.cause}."
        return verdict(self.job)

    def as_json(self) -> dict[str, Any]:
        job, ranks = self.job, self.ranks
        return {
            "id": job.submission.id,
            "name": job.submission.name,
            "fleet": self.fleet,
            "ray_cluster": self.ray,
            "scheduler": self.scheduler,
            "user": job.submission.user,
            "command": job.submission.command,
            "nodes": list(self.nodes),
            "folder": next((rank.folder for rank in ranks if rank.folder), None),
            "gpus": {rank.node: list(rank.gpus) for rank in ranks if rank.gpus},
            "gpu_model": next((rank.gpu_model for rank in ranks if rank.gpu_model), None),
            "status": job.status,
            "waiting_for": job.waits_for or None,
            "restarts": self.restarts,
            "exit_code": job.exit_code,
            "lost": is_lost(job),
            "cause": self.cause,
            "submitted_at": _iso(job.submission.submitted),
            "started_at": _iso(self.started),
            "ended_at": _iso(job.ended),
        }


def is_lost(job: Job) -> bool:
    """Whether it failed because a node went down or away, and so has no exit code of its own."""
    return job.status == "failed" and job.culprit is not None and job.culprit.phase == "lost"


def verdict(job: Job) -> str:
    """Returns a sentence that says how the job ended, or that it is running."""
    name = f"Job {job.submission.id}"
    if job.status == "failed":
        return f"{name} {'was lost' if is_lost(job) else 'failed'}: {_cause(job)}."
    if job.status == "unknown":
        return f"{name} has {counted(job.submission.size - len(job.ranks), 'rank')} whose state is unknown."
    if job.status == "starting" and job.waits_for:
        return f"{name} waits in Slurm's queue ({job.waits_for})."
    endings = {"succeeded": "succeeded", "cancelled": "was cancelled"}
    return f"{name} {endings.get(job.status, 'is running')}."


def newest_first(row: QueueRow) -> tuple[int, str]:
    return -row.job.submission.submitted, row.job.submission.id


def meant_by(word: str, person: str | None, jobs: Sequence[Job]) -> int | None:
    """Returns the place of the person's newest job of that name, or else of the one whose id starts so."""

    def is_named(submission: Submission) -> bool:
        return submission.name == word and submission.user == person

    if named := [place for place, job in enumerate(jobs) if is_named(job.submission)]:
        return max(named, key=lambda place: recency(jobs[place]))
    places = [place for place, job in enumerate(jobs) if word and job.submission.id.startswith(word)]
    if len(places) > 1:
        ids = some(jobs[place].submission.id for place in places)
        raise FleetError(f"{word!r} begins the ids of several jobs: {ids}. Give more of it.")
    return places[0] if places else None


def recency(job: Job) -> tuple[bool, int, int]:
    """Orders the runs of one name. They never overlap, but may start in one second or by other clocks."""
    return job.is_active, job.submission.submitted, job.ended or 0


def _cause(job: Job) -> str | None:
    if job.status != "failed" or not job.culprit:
        return None
    if job.cause:
        return job.cause
    if job.culprit.phase == "stopped":
        return "a rank ended on a node that could not be reached"
    # A cloud may not tell when it took a node, so the rank that failed for want of it can seem the first.
    lost = [rank for rank in job.ranks if rank.phase == "lost" and job.culprit.phase != "lost"]
    return ", and ".join(f"{rank.node} {rank.ending}" for rank in (job.culprit, *lost[:1]))


def _iso(seconds: int | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()
