"""Starts a job on free nodes, or submits it to Slurm."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fleet_provider.actions.callbacks import Announce
from fleet_provider.actions.job_finder import open_finder
from fleet_provider.actions.select import candidates
from fleet_provider.actions.slurm_run import await_start, submit_if_slurms
from fleet_provider.actions.source import FleetSource
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.jobs.connection import open_connection
from fleet_provider.lifecycle.jobs.logs import follow
from fleet_provider.lifecycle.jobs.sessions import Attach, forwarding, hold_terminal
from fleet_provider.lifecycle.jobs.start import JobRequest, Started
from fleet_provider.lifecycle.jobs.submit import launch
from fleet_provider.lifecycle.jobs.workdir import packed
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.wording import some
from fleet_provider.schedulers.protocol import LogSink
from fleet_provider.schedulers.slurm.jobs import SlurmHandle


async def run_job(
    source: FleetSource,
    name: str | None,
    request: JobRequest,
    reporter: Reporter,
    announce: Announce,
    *,
    workdir: Path | None,
    wait: bool,
    sink: LogSink | None,
    forward: Sequence[int] = (),
    attach: Attach | None = None,
) -> Started:
    """Starts the job. Given a `sink`, it streams the logs there, and returns once the job has ended.

    A job with `tty` needs `attach` as well.
    """
    if request.tty and not (sink and attach):
        raise FleetError("A job with --tty ends with its terminal, so it cannot be detached.")
    request.check_forward(forward)
    if forward and not sink:
        raise FleetError("--forward lasts only while `run` is attached. Later, use `ssh JOB --forward PORT`.")
    fleets = await candidates(source, name, reporter)
    records = [fleet.record for fleet in fleets if not fleet.slurm_controller]
    # A new node accepts only the fleet's own login.
    may_grow = not (source.user or source.identity_file)
    async with (
        packed(workdir, reporter) as archive,
        open_finder(source, fleets, reporter, only_fleet=name) as finder,
    ):
        request = replace(request, archive=archive)
        if queued := await submit_if_slurms(finder.slurm, fleets, request, reporter):
            return await _attend(queued, reporter, announce, wait, sink, forward)
        started = await launch(records, request, reporter, announce, wait=wait, may_grow=may_grow)
    job = started.job
    announce(f"Job {job.submission.id} started on {some(rank.node for rank in job.ranks)}.")
    if sink:
        async with (
            open_connection(started.record) as connection,
            forwarding(
                connection.jobs.connections, connection.logins[job.ranks[0].node], forward, reporter, announce
            ),
        ):
            if request.tty and attach:
                await hold_terminal(connection, job, attach)
            sink.begin(job.submission.id, job.submission.size)
            return replace(started, job=await follow(connection, job, None, sink.write, reporter))
    if started.unlinked:
        reporter.warn(
            f"The ranks cannot signal each other ({started.unlinked}). If one fails, the others keep "
            "running until your next `queue` or `logs`."
        )
    return started


async def _attend(
    job: SlurmHandle,
    reporter: Reporter,
    announce: Announce,
    wait: bool,
    sink: LogSink | None,
    forward: Sequence[int],
) -> Started:
    connection = job.controller.connection
    announce(f"Job {job.row.job.submission.id} is in the queue of Slurm on {connection.record.name}.")
    if forward or (wait and not sink):
        await await_start(job, reporter, announce)
    if sink:
        login = connection.logins[job.row.nodes[0]] if forward else job.controller.endpoint
        async with forwarding(connection.jobs.connections, login, forward, reporter, announce):
            await job.read_logs(sink, reporter, tail=None, follow=True)
    return Started(connection.record, job.row.job, "", job.row)
