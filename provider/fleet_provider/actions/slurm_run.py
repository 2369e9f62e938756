"""Decides whether a job goes to Slurm, and submits it there."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.actions.callbacks import Announce
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.jobs.runtimes import without_runtime
from fleet_provider.lifecycle.jobs.start import JobRequest
from fleet_provider.lifecycle.jobs.survey import survey
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.jobs.selection import NoRoom, choose, near_miss
from fleet_provider.schedulers.slurm.jobs import SlurmHandle, SlurmJobs
from fleet_provider.schedulers.slurm.placement import Placement, place
from fleet_provider.schedulers.slurm.submit import submit


async def submit_if_slurms(
    slurm: SlurmJobs, fleets: Sequence[SavedFleet], request: JobRequest, reporter: Reporter
) -> SlurmHandle | None:
    """Returns None if the job is the launcher's: another fleet has room now, or no Slurm could run it."""
    in_slurm = {fleet.record.id for fleet in fleets if fleet.slurm_controller}
    needs_slurm = request.array or request.restarts
    if needs_slurm and not in_slurm:
        option = "--array" if request.array else "--restarts"
        raise FleetError(f"{option} needs a fleet with Slurm. Add a `SlurmCluster` for it to the program.")
    if not in_slurm:
        return None
    records = [fleet.record for fleet in fleets if fleet.record.id in in_slurm or not needs_slurm]
    if request.tty:
        if len(records) > len(in_slurm):
            return None
        raise FleetError(
            f"Slurm hands out the GPUs of {records[0].name}, so --tty cannot. Log in with `pulumi-fleet ssh "
            f"{records[0].name}`, and run `srun --gres=gpu:1 --pty bash`."
        )
    await _check_name(slurm, request.name)
    # The tasks of an array have folders of their own, so there is no one place to go back to.
    seen = await survey(records, replace(request, name=None) if request.array else request, reporter)
    others = [fleet for fleet in seen.fleets if fleet.record.id not in in_slurm]
    try:
        choose(others, seen.demand)
        return None
    except NoRoom as error:
        shortage = error
    demand, queues = seen.demand, [fleet for fleet in seen.fleets if fleet.record.id in in_slurm]
    for fleet in queues if request.image else ():
        unable = await without_runtime(fleet.record, fleet.probes.keys(), request.image or "")
        demand = replace(demand, unable={**demand.unable, **unable})
    answers = {fleet.record.name: place(fleet, demand) for fleet in queues}
    if able := [answer for answer in answers.values() if isinstance(answer, Placement)]:
        chosen = min(able, key=lambda one: (_backlog(one), len(one.nodes), one.fleet.record.name))
        controller = await slurm.controller(chosen.fleet.record)
        if seen.traces and seen.traces.last and not seen.home:
            reporter.warn(f"{request.name} could not go back to its folder, so it starts with an empty one.")
        return await submit(controller, chosen, replace(request, demand=demand), reporter)
    if shortage.may_pass:
        return None
    shortfalls = shortage.shortfalls | {name: str(answer) for name, answer in answers.items()}
    raise NoRoom(demand, shortfalls, may_pass=False, hint=near_miss(seen.fleets, demand) or demand.why)


async def await_start(job: SlurmHandle, reporter: Reporter, announce: Announce) -> None:
    """Ctrl-C withdraws the job, as it does a launcher that waits for room."""
    try:
        async for _ in job.watch(reporter):
            if job.row.nodes:
                return
            reporter.status(job.row.verdict)
    except asyncio.CancelledError:
        announce((await job.cancel(None)).verdict)
        raise
    raise FleetError(job.row.verdict)


async def _check_name(slurm: SlurmJobs, name: str | None) -> None:
    if name and slurm.may_number(name):
        raise FleetError(f"{name!r} cannot name a job, because it looks like the id of one in Slurm.")
    if name and (last := await slurm.find(name)) and last.row.may_run and last.parts[0].ours:
        raise FleetError(
            f"Your job {name} ({last.row.job.submission.id}) has not ended, and a second run would share "
            f"its folder. End it with `pulumi-fleet cancel {name}`, or choose another name."
        )


def _backlog(placement: Placement) -> tuple[bool, float]:
    """Orders clusters: those whose controller answers first, and then by their jobs for each node."""
    views = [
        probe.slurm for probe in placement.fleet.probes.values() if probe.slurm and not probe.slurm.unseen
    ]
    return not views, max((view.queued for view in views), default=0) / len(placement.nodes)
