"""Commands for jobs that have started."""

from typing import Annotated

import typer

from fleet_provider.cli.console import print_json, progress, warn
from fleet_provider.cli.options import AllStacks, AsJson, FromFile, IdentityFile, StackName, User

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or the start of it.")]
AllUsers = Annotated[bool, typer.Option("--all-users", help="Other people's jobs too.")]


def register(app: typer.Typer) -> None:
    for command in (queue, logs, cancel):
        app.command()(command)


def queue(
    fleet: Annotated[str | None, typer.Argument(help="Only this fleet.")] = None,
    all_users: AllUsers = False,
    active: Annotated[bool, typer.Option("--active", help="Leave out the jobs that have ended.")] = False,
    as_json: AsJson = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
) -> None:
    """List your jobs, running and ended, the newest first."""
    import asyncio

    from fleet_provider.actions import jobs as job_queue
    from fleet_provider.actions.source import FleetSource
    from fleet_provider.cli.views import jobs as job_view

    fleets = FleetSource(stack, all_stacks, from_file, user, identity_file).fleets(fleet)
    with progress("Asking the nodes") as reporter:
        entries, unseen = asyncio.run(job_queue.entries(fleets, reporter))
    listed = [one for one in entries if one.job.is_active or not active]
    shown = [one for one in listed if all_users or one.job.submission.may_belong_to(job_view.person(user))]
    if as_json:
        print_json({"jobs": list(map(job_view.described, shown)), "unseen": unseen})
        return
    job_view.print_queue(shown, hidden=len(listed) - len(shown))
    for node, why in unseen.items():
        warn(f"Jobs on {node} may be missing. {why}")


def logs(
    job: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, max=10**9, help="Only each rank's last lines.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each line as JSON, with its node.")] = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
) -> None:
    """Print a job's output. With --follow, exit with its code."""
    from fleet_provider.actions import jobs as job_queue
    from fleet_provider.actions.source import FleetSource
    from fleet_provider.cli.views import job_logs

    code = job_queue.with_job(
        FleetSource(stack, all_stacks, from_file, user, identity_file).fleets(),
        job,
        lambda records: job_logs.show_logs(records, job, tail, follows=follow, as_json=as_json),
        lambda found: job_logs.show_ray_log(found, tail, follows=follow, as_json=as_json),
    )
    raise typer.Exit(code)


def cancel(
    job: JobId,
    all_users: Annotated[bool, typer.Option("--all-users", help="Even if it is someone else's.")] = False,
    as_json: AsJson = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
) -> None:
    """End a job, with all its processes."""
    from fleet_provider.actions import jobs as job_queue
    from fleet_provider.actions.source import FleetSource
    from fleet_provider.cli.views import jobs as job_view

    fleets = FleetSource(stack, all_stacks, from_file, user, identity_file).fleets()
    with progress("Cancelling") as reporter:
        only_of = None if all_users else job_view.person(user)
        before, after = job_queue.cancel(fleets, job, only_of, reporter)
    if as_json:
        print_json(job_view.described(after))
    else:
        typer.echo(("" if before.is_active else "Nothing to cancel. ") + job_view.verdict(after.job))
