"""The `queue`, `logs` and `cancel` commands."""

import asyncio
from typing import Annotated, NoReturn

import typer

from fleet_provider.actions.jobs import cancel_job, list_jobs, read_logs
from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.console import print_json, progress
from fleet_provider.cli.options import AsJson
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.cli.views import jobs as view
from fleet_provider.cli.views.job_logs import log_printer
from fleet_provider.planning.jobs.job import Job

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or the start of it.")]
AllUsers = Annotated[bool, typer.Option("--all-users", help="Other people's jobs too.")]


@with_source_options
def queue(
    fleet: Annotated[str | None, typer.Argument(help="Only this fleet.")] = None,
    all_users: AllUsers = False,
    active: Annotated[bool, typer.Option("--active", help="Leave out the jobs that have ended.")] = False,
    as_json: AsJson = False,
    *,
    source: FleetSource,
) -> None:
    with progress("asking the nodes") as reporter:
        found = asyncio.run(list_jobs(source, fleet, reporter, all_users=all_users, active=active))
    if as_json:
        print_json({"jobs": list(map(view.as_json, found.rows)), "unseen": found.unseen})
    else:
        view.print_queue(found)


@with_source_options
def logs(
    job: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, max=10**9, help="Only each rank's last lines.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each line as JSON, with its node.")] = False,
    *,
    source: FleetSource,
) -> None:
    with (
        progress("finding the job") as reporter,
        log_printer(reporter, follows=follow, as_json=as_json) as printer,
    ):
        found = asyncio.run(read_logs(source, job, reporter, printer, tail=tail, follow=follow))
    if follow:
        exit_as(found)


@with_source_options
def cancel(
    job: JobId,
    all_users: Annotated[bool, typer.Option("--all-users", help="Even if it is someone else's.")] = False,
    as_json: AsJson = False,
    *,
    source: FleetSource,
) -> None:
    with progress("cancelling the job") as reporter:
        done = asyncio.run(cancel_job(source, job, reporter, all_users=all_users))
    if as_json:
        print_json(view.as_json(done.row))
    else:
        typer.echo(("" if done.was_active else "Nothing to cancel. ") + view.verdict(done.row.job))


def exit_as(job: Job) -> NoReturn:
    """Says how the job ended, and exits with its code."""
    view.note(view.verdict(job))
    raise typer.Exit(1 if job.exit_code is None else job.exit_code)
