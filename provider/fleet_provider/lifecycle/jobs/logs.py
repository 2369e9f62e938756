"""Prints a job's logs, or follows them until the job ends."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.lifecycle.concurrency import every
from fleet_provider.lifecycle.jobs import history
from fleet_provider.lifecycle.jobs.connection import FleetConnection
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store import journal
from fleet_provider.planning.jobs.folders import kept_log_of
from fleet_provider.planning.jobs.job import Job, Rank

Sink = Callable[[str, bytes], Awaitable[object] | None]
"""Takes a node's name and the next piece of its log. If it is full, it returns what to wait for."""

KEEPING = "A stopped node has it once started, and a shared `job_dir` keeps logs when their nodes go."

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
# A small job ends within moments of its start.
_FIRST_PAUSE = 0.015
# The ranks themselves wait this long for a silent node.
_SILENCE_SECONDS = 300
_SECONDS_BETWEEN_INQUIRIES = 20


async def print_logs(connection: FleetConnection, job: Job, tail: int | None, sink: Sink) -> None:
    """Prints the logs so far, one rank after another."""
    for rank in job.ranks:
        log = _Log(connection, rank, tail, sink)
        while await log.read():
            pass


async def print_kept_log(
    connections: Sequence[FleetConnection], rank: Rank, tail: int | None, sink: Sink
) -> bool:
    """Prints the copy of a rank's log in `job_dir`, through another node. Returns whether one has it."""
    for connection in connections:
        if not (job_dir := connection.record.spec.job_dir):
            continue
        rank = history.in_job_dir(rank, job_dir)
        for login in list(connection.logins.values())[: history.MOST_READERS]:
            try:
                chunk = await connection.jobs.read_file(login, kept_log_of(rank), 0, tail)
            except HostError:
                continue
            if chunk.end is None:
                continue
            await _pass_on(sink, rank.node, chunk.data)
            while chunk.is_full and chunk.end:
                chunk = await connection.jobs.read_file(login, kept_log_of(rank), chunk.end)
                await _pass_on(sink, rank.node, chunk.data)
            return True
    return False


async def follow(
    connection: FleetConnection,
    job: Job,
    tail: int | None,
    sink: Sink,
    reporter: Reporter,
    over: Sequence[Rank] = (),
) -> Job:
    """Streams the logs, and stops the other ranks when one fails. The result lacks ranks that went silent.

    `over` are those of the job's ranks that have ended, and whose nodes no longer show them.
    """
    logs = [_Log(connection, rank, tail, sink) for rank in job.ranks if rank not in over]
    given_up: set[_Log] = set()

    def now() -> Job:
        ranks = (*over, *(log.rank for log in logs if not (log in given_up and log.rank.is_alive)))
        return replace(job, ranks=tuple(sorted(ranks, key=lambda rank: rank.rank)))

    async def watch(log: _Log) -> None:
        pause, heard = _FIRST_PAUSE, time.monotonic()
        is_silent = False
        while True:
            before = log.offset
            try:
                if log.rank.is_alive and now().culprit:
                    await connection.jobs.stop(connection.logins[log.rank.node], job.submission.id, "stopped")
                has_more = await log.read()
                heard, is_silent = time.monotonic(), False
                if has_more:
                    continue
                if not log.rank.is_alive:
                    return
            except HostError as error:
                if not is_silent:
                    reporter.warn(f"Lost touch with {log.rank.node}, where the job may go on. {error}")
                is_silent = True
                if await log.has_gone(now()) or now().culprit or time.monotonic() - heard > _SILENCE_SECONDS:
                    given_up.add(log)
                    return
            pause = _SHORTEST_PAUSE if log.offset != before else min(pause * 1.5, _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    await every(logs, watch, at_once=len(logs))
    await history.note_ends(now())
    return now()


class _Log:
    def __init__(self, connection: FleetConnection, rank: Rank, tail: int | None, sink: Sink) -> None:
        self.rank = rank
        self.offset = 0
        self._connection, self._tail, self._sink = connection, tail, sink
        self._next_inquiry = 0.0

    async def has_gone(self, job: Job) -> bool:
        """Asks the journal and the cloud, now and then, whether the rank's silent node has gone."""
        if time.monotonic() < self._next_inquiry:
            return False
        self._next_inquiry, job_id = time.monotonic() + _SECONDS_BETWEEN_INQUIRIES, job.submission.id
        entries = [entry for entry in await journal.read_jobs(job_id) if entry.id == job_id]
        others = replace(job, ranks=tuple(rank for rank in job.ranks if rank != self.rank))
        (row,) = await history.completed(self._connection.record, entries, [others], ())
        self.rank = next((rank for rank in row.ranks if rank.rank == self.rank.rank), self.rank)
        return bool(self.rank.lost_to) or not self.rank.is_alive

    async def read(self) -> bool:
        """Passes the next piece of the log to the sink. Returns whether more is waiting."""
        node, job = self.rank.node, self.rank.submission.id
        login = self._connection.logins[node]
        chunk = await self._connection.jobs.read_log(login, job, self.offset, self._tail)
        # A rank's files are removed when its host is released, or when the job is withdrawn before it starts.
        self.rank = replace(chunk.rank, node=node) if chunk.rank else replace(self.rank, phase="lost")
        if chunk.end is None and self.rank.login != self._connection.jobs.login(login):
            owner = self.rank.login
            raise FleetError(f"The log of job {job} is private to the login {owner}. Name it with --user.")
        if chunk.end is not None:
            self.offset, self._tail = chunk.end, None
        await _pass_on(self._sink, node, chunk.data)
        return chunk.is_full


async def _pass_on(sink: Sink, node: str, data: bytes) -> None:
    if room := sink(node, data):
        await room
