"""Formats jobs, the queue, and the nodes chosen for a job."""

import time
from datetime import UTC, datetime

import typer

from fleet_provider.actions.jobs import Queue, QueueRow
from fleet_provider.cli.console import print_table, warn
from fleet_provider.model.wording import counted
from fleet_provider.planning.jobs.job import Job
from fleet_provider.planning.jobs.selection import Choice
from fleet_provider.planning.nodes.free_gpus import count_by_model

_FAILURES = {"lost": "died with no exit code", "abandoned": "was never started"}


def note(text: str) -> None:
    typer.echo(text, err=True)


def verdict(job: Job) -> str:
    """Returns a sentence that says how the job ended, or that it is running."""
    name, culprit = f"Job {job.submission.id}", job.culprit
    if job.status == "failed" and culprit:
        if culprit.phase == "stopped":
            return f"{name} failed on a node that could not be reached."
        failure = _FAILURES.get(culprit.phase, f"exited with {culprit.exit_code}")
        return f"{name} failed: {culprit.node} {failure}."
    if job.status == "unknown":
        return f"{name} has {counted(job.submission.size - len(job.ranks), 'rank')} whose state is unknown."
    return f"{name} " + {"succeeded": "succeeded.", "cancelled": "was cancelled."}.get(
        job.status, "is running."
    )


def as_json(entry: QueueRow) -> dict[str, object]:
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


def print_choice(choice: Choice) -> None:
    rows = []
    for free_node in choice.free_nodes:
        node, counts = free_node.node, count_by_model(free_node.node, free_node.probe)
        free = ", ".join(f"{gpus.free} of {gpus.total} {model}" for model, gpus in counts.items()) or None
        rows.append((choice.record.name, node.num, node.hostname, node.internal_ip, free))
    print_table(("FLEET", "NODE", "HOST", "INTERNAL IP", "FREE GPUS"), rows)


def print_queue(queue: Queue) -> None:
    if queue.rows:
        print_table(("JOB", "USER", "NODES", "STATUS", "AGE", "RAN", "COMMAND"), map(_row, queue.rows))
    else:
        typer.echo("No jobs.")
    if queue.hidden:
        note(f"--all-users shows {queue.hidden} more.")
    for node, why in queue.unseen.items():
        warn(f"Jobs on {node} may be missing. {why}")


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
    # An id that Ray generated would not fit, and the commands accept its start.
    name = submission.id[:16] if submission.id.startswith("raysubmit_") else submission.id
    return name, submission.user or None, nodes, status, _span(now - submission.submitted), ran, command


def _span(seconds: int) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{max(seconds, 0)}s"
