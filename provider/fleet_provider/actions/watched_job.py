"""Keeps track of one job, for a caller that asks about it again and again."""

import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from fleet_provider.actions import jobs
from fleet_provider.actions.source import FleetSource
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.concurrency import rounds
from fleet_provider.lifecycle.jobs import logs
from fleet_provider.lifecycle.jobs.connection import open_connection
from fleet_provider.lifecycle.jobs.sessions import forwarding
from fleet_provider.lifecycle.jobs.start import Started
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.jobs.queue_row import QueueRow, is_lost
from fleet_provider.schedulers.protocol import JobHandle, LogSink


class WatchedJob:
    def __init__(self, row: QueueRow, start: tuple[FleetSource, Started] | None = None) -> None:
        """`start` is the source through which the job was just started, and the result of that."""
        self._row, self._start, self._id = row, start, row.job.submission.id

    @property
    def row(self) -> QueueRow:
        """The job as it was last seen."""
        return self._row

    @property
    def has_ended(self) -> bool:
        return self._row.job.exit_code is not None and not self._row.may_run

    async def look(self, source: FleetSource, reporter: Reporter) -> None:
        async with self._open(source, reporter) as found:
            self._note(found.row)

    async def cancel(self, source: FleetSource, reporter: Reporter, *, all_users: bool) -> None:
        async with self._open(source, reporter) as found:
            self._note(await found.cancel(None if all_users else source.person))

    async def wait(self, source: FleetSource, reporter: Reporter) -> None:
        await self.read(source, reporter, _Discard(), tail=0, follow=True)

    async def forward(
        self,
        source: FleetSource,
        ports: Sequence[int],
        reporter: Reporter,
        opened: Callable[[Mapping[int, str]], None],
    ) -> None:
        """Tunnels ports of the first node of a job that was just started, until the job ends."""
        assert self._start
        if not self._row.nodes:
            async for _ in rounds(math.inf):
                await self.look(source, reporter)
                if self._row.nodes:
                    break
                if self.has_ended:
                    raise FleetError(self._row.verdict)
        async with open_connection(self._start[1].record) as connection:
            connections, login = connection.jobs.connections, connection.logins[self._row.nodes[0]]
            async with forwarding(connections, login, ports, reporter, reporter.status) as local:
                opened(local)
                try:
                    await self.wait(source, reporter)
                except FleetError as error:
                    reporter.warn(f"The tunnels of job {self._id} are closed. {error}")

    async def read(
        self, source: FleetSource, reporter: Reporter, sink: LogSink, *, tail: int | None, follow: bool
    ) -> None:
        # Until the fleets are read again, we know the job's nodes, and need not search all the others.
        if follow and self._start and self._start[0] is source and not self._row.slurm:
            started = self._start[1]
            sink.begin(self._id, started.job.submission.size)
            async with open_connection(started.record) as connection:
                job = await logs.follow(connection, started.job, tail, sink.write, reporter)
        else:
            async with self._open(source, reporter) as found:
                job = await found.read_logs(sink, reporter, tail=tail, follow=follow)
        if len(job.ranks) >= job.submission.size and not is_lost(job) and not self._row.slurm:
            self._note(replace(self._row, job=job, unknown=()))
        elif follow:
            await self.look(source, reporter)

    @asynccontextmanager
    async def _open(self, source: FleetSource, reporter: Reporter) -> AsyncIterator[JobHandle]:
        async with jobs.open_job(source, self._id, reporter) as found:
            row, known = found.row, self._row
            # Slurm's numbers start again in a new cluster.
            if known.slurm and (row.fleet_id, row.key) != (known.fleet_id, known.key):
                raise FleetError(
                    f"Job {self._id} has gone with its Slurm cluster. Another job has its id now."
                )
            yield found

    def _note(self, row: QueueRow) -> None:
        """An answer that was on its way must not undo an end that another call has seen."""
        if not self.has_ended:
            self._row = row


class _Discard:
    def begin(self, job_id: str, ranks: int) -> None:
        pass

    def write(self, node: str | None, data: bytes) -> None:
        pass
