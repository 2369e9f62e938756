"""How the logs of jobs are shown."""

import asyncio
import json
import sys
from collections.abc import Sequence

from fleet_provider.cli.console import warn
from fleet_provider.cli.views.jobs import note, verdict
from fleet_provider.lifecycle.jobs.connection import FleetConnection, open_connection, open_connections
from fleet_provider.lifecycle.jobs.logs import follow, print_logs
from fleet_provider.lifecycle.jobs.queue import list_jobs, without_stragglers
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.jobs.job import Job
from fleet_provider.schedulers.ray import jobs as ray
from fleet_provider.schedulers.ray.job import RayJob
from fleet_provider.spec import Spec

_LONGEST_LINE = 65_536


def attend(record: FleetRecord[Spec], job: Job) -> int:
    """Follows a job that we have just started, and gives its exit code."""

    async def main() -> int:
        async with open_connection(record) as site:
            return await _follow(site, job, None, _Output(job.submission.size))

    return asyncio.run(main())


def show_logs(
    records: Sequence[FleetRecord[Spec]], job_id: str, tail: int | None, *, follows: bool, as_json: bool
) -> int:
    async def main() -> int:
        async with open_connections(records, _Warnings()) as sites:
            listing = await list_jobs(sites)
            found = await without_stragglers(listing.find(job_id))
            for node, why in listing.hiding(found).items():
                warn(f"A log on {node} may be missing. {why}")
            output = _Output(found.job.submission.size, as_json=as_json)
            if follows:
                return await _follow(found.connection, found.job, tail, output)
            await print_logs(found.connection, found.job, tail, output.write)
            output.close()
            return 0

    return asyncio.run(main())


def show_ray_log(found: RayJob, tail: int | None, *, follows: bool, as_json: bool) -> int:
    output = _Output(1, as_json=as_json)

    def write(text: str) -> None:
        # Ray keeps one log for all nodes.
        output.write(None, text.encode(errors="replace"))

    try:
        job = asyncio.run(ray.print_log(found, tail, write, follows=follows)).job
    except KeyboardInterrupt:
        _say_that_it_goes_on(found.id)
        raise
    output.close()
    return _conclude(job) if follows else 0


async def _follow(site: FleetConnection, job: Job, tail: int | None, output: "_Output") -> int:
    try:
        job = await follow(site, job, tail, output.write, _Warnings())
    except asyncio.CancelledError:
        _say_that_it_goes_on(job.submission.id)
        raise
    output.close()
    return _conclude(job)


def _conclude(job: Job) -> int:
    note(verdict(job))
    return 1 if job.exit_code is None else job.exit_code


def _say_that_it_goes_on(name: str) -> None:
    note(f"\nJob {name} goes on. Use `pulumi-fleet logs -f {name}` or `pulumi-fleet cancel {name}`.")


class _Output:
    """One rank's log passes through as it is. With several, or as JSON, each line says whose it is."""

    def __init__(self, ranks: int, *, as_json: bool = False) -> None:
        self._is_labelled, self._as_json = ranks > 1 or as_json, as_json
        self._unfinished: dict[str | None, bytes] = {}

    def write(self, node: str | None, data: bytes) -> None:
        if self._is_labelled:
            lines = (self._unfinished.pop(node, b"") + data).splitlines(keepends=True)
            if lines and not lines[-1].endswith((b"\n", b"\r")):
                if len(lines[-1]) < _LONGEST_LINE:
                    self._unfinished[node] = lines.pop()
                else:
                    lines[-1] += b"\n"
            data = b"".join(self._labelled(node, line) for line in lines)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def close(self) -> None:
        for node in list(self._unfinished):
            self.write(node, b"\n")

    def _labelled(self, node: str | None, line: bytes) -> bytes:
        if not self._as_json:
            return f"[{node}] ".encode() + line
        text = line.rstrip(b"\r\n").decode(errors="replace")
        return json.dumps({"node": node, "text": text}).encode() + b"\n"


class _Warnings:
    """A spinner would tear the logs."""

    def status(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        warn(text)
