"""The `queue`, `logs` and `cancel` commands."""

import asyncio
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from fleet_provider.actions.jobs import cancel_jobs, download_logs, list_jobs, read_logs
from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.console import fail, harmless, print_json, progress
from fleet_provider.cli.options import AsJson
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.cli.views import jobs as view
from fleet_provider.cli.views.job_logs import log_printer
from fleet_provider.errors import FleetError
from fleet_provider.planning.jobs.job import Job
from fleet_provider.planning.jobs.queue_row import verdict

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's name, its id, or the start of its id.")]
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
        print_json({"jobs": [row.as_json() for row in found.rows], "unseen": found.unseen})
    else:
        view.print_queue(found)


@with_source_options
def logs(
    job: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, max=10**9, help="Only each rank's last lines.")] = None,
    download: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Save each rank's log there, as ID-NODE.log.", readable=False),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each line as JSON, with its node.")] = False,
    *,
    source: FleetSource,
) -> None:
    if download:
        if follow:
            raise FleetError("--download saves the logs so far, so it cannot go with --follow.")
        with progress("saving the logs") as reporter:
            files = list(map(str, asyncio.run(download_logs(source, job, download, reporter, tail=tail))))
        if as_json:
            print_json({"files": files})
        else:
            typer.echo("\n".join(files) or "The job has no log yet.")
        return
    with (
        progress("finding the job") as reporter,
        log_printer(reporter, follows=follow, as_json=as_json) as printer,
    ):
        found = asyncio.run(read_logs(source, job, reporter, printer, tail=tail, follow=follow))
    if follow:
        exit_as(found)


@with_source_options
def cancel(
    jobs: Annotated[
        list[str], typer.Argument(metavar="JOB", help="Each job's name, its id, or the start of its id.")
    ],
    all_users: Annotated[bool, typer.Option("--all-users", help="Even if it is someone else's.")] = False,
    as_json: AsJson = False,
    *,
    source: FleetSource,
) -> None:
    with progress("cancelling") as reporter:
        done, failures = asyncio.run(cancel_jobs(source, jobs, reporter, all_users=all_users))
    if not as_json:
        for one in done:
            typer.echo(("" if one.was_active else "Nothing to cancel. ") + harmless(one.row.verdict))
    elif len(jobs) > 1:
        errors = {job: str(error) for job, error in failures.items()}
        print_json({"jobs": [one.row.as_json() for one in done], "errors": errors})
    elif done:
        print_json(done[0].row.as_json())
    for error in failures.values():
        fail(str(error))
    if failures:
        raise typer.Exit(1)


def exit_as(job: Job) -> NoReturn:
    """Says how the job ended, and exits with its code."""
    view.note(harmless(verdict(job)))
    raise typer.Exit(1 if job.exit_code is None else job.exit_code)
