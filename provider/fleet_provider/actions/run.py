"""Starts a job on free nodes, or submits it to Slurm."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fleet_provider.actions.callbacks import Announce
from fleet_provider.actions.select import candidates
from fleet_provider.actions.source import FleetSource, Memory
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.jobs.connection import open_connection
from fleet_provider.lifecycle.jobs.logs import follow
from fleet_provider.lifecycle.jobs.sessions import Attach, forwarding, hold_terminal
from fleet_provider.lifecycle.jobs.start import JobRequest, Started
from fleet_provider.lifecycle.jobs.submit import launch
from fleet_provider.lifecycle.jobs.workdir import packed
from fleet_provider.lifecycle.reporter import Reporter, Silent
from fleet_provider.model.wording import some
from fleet_provider.schedulers.protocol import LogSink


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
    source = replace(source, memory=source.memory or Memory())
    fleets = await candidates(source, name, reporter)
    has_slurm = any(fleet.slurm_controller for fleet in (await source.saved(Silent()))[0])
    records = [fleet.record for fleet in fleets if not fleet.slurm_controller]
    # A new node accepts only the fleet's own login.
    may_grow = not (source.user or source.identity_file)
    async with packed(workdir, reporter) as archive:
        request, started = replace(request, archive=archive), None
        if has_slurm or request.array or request.restarts:
            # A stack without Slurm is spared the time that this takes.
            from fleet_provider.actions.slurm_run import run_beside_slurm

            started = await run_beside_slurm(
                source, name, fleets, request, reporter, announce, wait=wait, sink=sink, forward=forward
            )
        started = started or await launch(records, request, reporter, announce, wait=wait, may_grow=may_grow)
    if started.in_slurm:
        return started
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
