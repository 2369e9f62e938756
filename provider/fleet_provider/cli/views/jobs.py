"""Formats jobs, the queue, and the nodes chosen for a job."""

import shutil
import sys
import time
from collections.abc import Sequence

import typer

from fleet_provider.actions.jobs import Queue
from fleet_provider.cli.console import harmless, print_table, remark, warn
from fleet_provider.planning.jobs.job import Job
from fleet_provider.planning.jobs.queue_row import QueueRow, is_lost
from fleet_provider.planning.jobs.selection import Choice
from fleet_provider.planning.nodes.free_gpus import count_by_model

_HEADINGS = ("JOB", "NAME", "USER", "NODES", "STATUS", "AGE", "RAN", "COMMAND")
_MOST_VERDICTS = 5
_NARROWEST_COMMAND = 16


def note(text: str) -> None:
    typer.echo(text, err=True)


def print_choice(choice: Choice) -> None:
    rows = []
    for free_node in choice.free_nodes:
        node, counts = free_node.node, count_by_model(free_node.node, free_node.probe)
        free = ", ".join(f"{gpus.free} of {gpus.total} {model}" for model, gpus in counts.items()) or None
        rows.append((choice.record.name, node.num, node.hostname, node.internal_ip, free))
    print_table(("FLEET", "NODE", "HOST", "INTERNAL IP", "FREE GPUS"), rows)


def print_queue(queue: Queue) -> None:
    if queue.rows:
        _print_jobs(queue.rows)
    else:
        typer.echo("No jobs.")
    unexplained = [row for row in queue.rows if is_lost(row.job) or row.job.status == "unknown"]
    for row in unexplained[:_MOST_VERDICTS]:
        remark(row.verdict)
    if unexplained[_MOST_VERDICTS:]:
        note("--json has the causes for older jobs.")
    if queue.hidden:
        note(f"--all-users shows {queue.hidden} more.")
    for node, why in queue.unseen.items():
        warn(f"Jobs on {node} may be missing. {why}")


def _print_jobs(rows: Sequence[QueueRow]) -> None:
    """In a terminal, commands are cut to fit. Elsewhere each job is one line, with its whole command."""
    table = [
        list(_HEADINGS),
        *([harmless(cell or "-").replace("\n", " ") for cell in _row(row)] for row in rows),
    ]
    if not any(row.job.submission.name for row in rows):
        table = [[job, *rest] for job, _, *rest in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    room = max(
        shutil.get_terminal_size().columns - sum(width + 2 for width in widths[:-1]), _NARROWEST_COMMAND
    )
    for *cells, command in table:
        is_cut = sys.stdout.isatty() and len(command) > room
        typer.echo(
            "  ".join([*map(str.ljust, cells, widths), f"{command[: room - 1]}…" if is_cut else command])
        )


def _status(job: Job) -> str:
    if job.waits_for:
        return f"waiting ({job.waits_for})"
    if job.status != "failed" or not job.culprit:
        return job.status
    if is_lost(job):
        return "lost"
    if job.culprit.cause == "memory":
        return "failed (SIGKILL, perhaps memory)"
    return f"failed ({(job.culprit.cause or '').replace('_', ' ') or job.culprit.signal or job.exit_code})"


def _row(entry: QueueRow) -> tuple[str | None, ...]:
    job, now, fleet = entry.job, int(time.time()), entry.fleet
    submission = job.submission
    numbers = [rank.node.removeprefix(f"{fleet}-") or "?" for rank in entry.ranks]
    numbers += ["?"] * min(submission.size - len(numbers), 5)
    # The resource's name is shorter than a default fleet name, and the commands take it too.
    short = min(fleet, entry.resource, key=len)
    nodes = f"{short}:{','.join(numbers)}" if submission.size <= 4 else f"{short} ({submission.size})"
    nodes = nodes if entry.nodes or not entry.slurm else short
    until = now if job.is_active else job.ended
    ran = _span(until - job.started) if until and job.started else None
    # An id that Ray generated would not fit, and the commands accept its start.
    job_id = submission.id[:16] if submission.id.startswith("raysubmit_") else submission.id
    age = _span(now - submission.submitted)
    return job_id, submission.name, submission.user, nodes, _status(job), age, ran, submission.command


def _span(seconds: int) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{max(seconds, 0)}s"
