"""How jobs are shown."""

import getpass
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import typer

from fleet_provider.cli.console import print_table
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import counted
from fleet_provider.planning.jobs.job import Job
from fleet_provider.schedulers.ray.job import RayJob
from fleet_provider.spec import Spec

_MISHAPS = {"lost": "died with no exit code", "abandoned": "was never started"}


@dataclass(frozen=True)
class QueueRow:
    """A line of the queue."""

    record: FleetRecord[Spec]
    job: Job
    ray: str | None = None
    """The Ray cluster that runs it."""

    @classmethod
    def of_ray(cls, found: RayJob) -> "QueueRow":
        return cls(found.cluster.fleet, found.job, found.cluster.owner.resource)


def person(user: str | None) -> str:
    try:
        return user or getpass.getuser()
    except (KeyError, OSError):
        return f"uid{os.getuid()}"


def note(text: str) -> None:
    typer.echo(text, err=True)


def verdict(job: Job) -> str:
    name, culprit = f"Job {job.submission.id}", job.culprit
    if job.status == "failed" and culprit:
        if culprit.phase == "stopped":
            return f"{name} failed on a node that cannot be seen."
        mishap = _MISHAPS.get(culprit.phase, f"exited with {culprit.exit_code}")
        return f"{name} failed: {culprit.node} {mishap}."
    if job.status == "unknown":
        return f"{name} has {counted(job.submission.size - len(job.ranks), 'rank')} that cannot be seen."
    return f"{name} " + {"succeeded": "succeeded.", "cancelled": "was cancelled."}.get(
        job.status, "is running."
    )


def described(entry: QueueRow) -> dict[str, object]:
    job = entry.job

    def when(seconds: int | None) -> str | None:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()

    return {
        "id": job.submission.id,
        "fleet": entry.record.name,
        "ray_cluster": entry.ray,
        "user": job.submission.user,
        "command": job.submission.command,
        "nodes": [rank.node for rank in job.ranks],
        "status": job.status,
        "exit_code": job.exit_code,
        "submitted_at": when(job.submission.submitted),
        "started_at": when(job.started),
        "ended_at": when(job.ended),
    }


def print_queue(jobs: Sequence[QueueRow], hidden: int) -> None:
    if jobs:
        print_table(("JOB", "USER", "NODES", "STATUS", "AGE", "RAN", "COMMAND"), map(_row, jobs))
    else:
        typer.echo("No jobs.")
    if hidden:
        note(f"--all-users shows {hidden} more.")


def _row(entry: QueueRow) -> tuple[str | None, ...]:
    job, now, fleet = entry.job, int(time.time()), entry.record.name
    submission = job.submission
    numbers = [rank.node.removeprefix(f"{fleet}-") for rank in job.ranks]
    numbers += ["?"] * min(submission.size - len(numbers), 5)
    # The resource's name is shorter than a default fleet name, and the commands take it too.
    short = min(fleet, entry.record.desired.owner.resource, key=len)
    nodes = f"{short}:{','.join(numbers)}" if submission.size <= 4 else f"{short} ({submission.size})"
    status = f"failed ({job.exit_code})" if job.status == "failed" else job.status
    until = now if job.is_active else job.ended
    ran = _span(until - job.started) if until and job.started else None
    command = submission.command if len(submission.command) <= 16 else f"{submission.command[:15]}…"
    # The start of an id that Ray made up is enough, and the whole would not fit.
    name = submission.id[:16] if submission.id.startswith("raysubmit_") else submission.id
    return name, submission.user or None, nodes, status, _span(now - submission.submitted), ran, command


def _span(seconds: int) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{max(seconds, 0)}s"
