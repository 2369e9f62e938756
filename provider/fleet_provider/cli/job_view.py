"""How jobs and their logs are shown."""

import asyncio
import getpass
import os
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime

import typer

from fleet_provider.cli.console import print_table, warn
from fleet_provider.lifecycle.jobs.following import follow, print_logs
from fleet_provider.lifecycle.jobs.listing import Found, list_jobs, without_stragglers
from fleet_provider.lifecycle.jobs.site import Site, open_site, open_sites
from fleet_provider.planning.jobs import Job
from fleet_provider.planning.record import Record
from fleet_provider.planning.wording import counted
from fleet_provider.spec import Spec

_LONGEST_LINE = 65_536
_MISHAPS = {"lost": "died with no exit code", "abandoned": "was never started"}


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


def described(record: Record[Spec], job: Job) -> dict[str, object]:
    def when(seconds: int | None) -> str | None:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()

    return {
        "id": job.submission.id,
        "fleet": record.wish.name,
        "user": job.submission.user,
        "command": job.submission.command,
        "nodes": [rank.node for rank in job.ranks],
        "status": job.status,
        "exit_code": job.exit_code,
        "submitted_at": when(job.submission.submitted),
        "started_at": when(job.started),
        "ended_at": when(job.ended),
    }


def print_queue(jobs: Sequence[Found], hidden: int) -> None:
    if jobs:
        print_table(("JOB", "USER", "NODES", "STATUS", "AGE", "RAN", "COMMAND"), map(_row, jobs))
    else:
        typer.echo("No jobs.")
    if hidden:
        note(f"--all-users shows {hidden} more.")


def _row(found: Found) -> tuple[str | None, ...]:
    job, now, fleet = found.job, int(time.time()), found.site.record.wish.name
    submission = job.submission
    numbers = [rank.node.removeprefix(f"{fleet}-") for rank in job.ranks]
    numbers += ["?"] * min(submission.size - len(numbers), 5)
    # The resource's name is shorter than a default fleet name, and the commands take it too.
    short = min(fleet, found.site.record.wish.owner.resource, key=len)
    nodes = f"{short}:{','.join(numbers)}" if submission.size <= 4 else f"{short} ({submission.size})"
    status = f"failed ({job.exit_code})" if job.status == "failed" else job.status
    until = now if job.is_active else job.ended
    ran = _span(until - job.started) if until and job.started else None
    command = submission.command if len(submission.command) <= 16 else f"{submission.command[:15]}…"
    return submission.id, submission.user, nodes, status, _span(now - submission.submitted), ran, command


def _span(seconds: int) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{max(seconds, 0)}s"


def attend(record: Record[Spec], job: Job) -> int:
    """Follows a job that we have just started, and gives its exit code."""

    async def main() -> int:
        async with open_site(record) as site:
            return await _follow(site, job, None)

    return asyncio.run(main())


def show_logs(records: Sequence[Record[Spec]], job_id: str, tail: int | None, *, follows: bool) -> int:
    async def main() -> int:
        async with open_sites(records, _Warnings()) as sites:
            listing = await list_jobs(sites)
            found = await without_stragglers(listing.find(job_id))
            for node, why in listing.hiding(found).items():
                warn(f"A log on {node} may be missing. {why}")
            if follows:
                return await _follow(found.site, found.job, tail)
            output = _Output(found.job)
            await print_logs(found.site, found.job, tail, output.write)
            output.close()
            return 0

    return asyncio.run(main())


async def _follow(site: Site, job: Job, tail: int | None) -> int:
    output, name = _Output(job), job.submission.id
    try:
        job = await follow(site, job, tail, output.write, _Warnings())
    except asyncio.CancelledError:
        note(f"\nJob {name} goes on. Use `pulumi-fleet logs -f {name}` or `pulumi-fleet cancel {name}`.")
        raise
    output.close()
    note(verdict(job))
    return 1 if job.exit_code is None else job.exit_code


class _Output:
    """One rank's log passes through as it is. With several, each line says whose it is."""

    def __init__(self, job: Job) -> None:
        self._is_labelled = job.submission.size > 1
        self._unfinished: dict[str, bytes] = {}

    def write(self, node: str, data: bytes) -> None:
        if self._is_labelled:
            lines = (self._unfinished.pop(node, b"") + data).splitlines(keepends=True)
            if lines and not lines[-1].endswith((b"\n", b"\r")):
                if len(lines[-1]) < _LONGEST_LINE:
                    self._unfinished[node] = lines.pop()
                else:
                    lines[-1] += b"\n"
            data = b"".join(f"[{node}] ".encode() + line for line in lines)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def close(self) -> None:
        for node in list(self._unfinished):
            self.write(node, b"\n")


class _Warnings:
    """A spinner would tear the logs."""

    def status(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        warn(text)
