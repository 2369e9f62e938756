"""Commands for jobs that have started, and for keeping new ones off a node."""

from typing import TYPE_CHECKING, Annotated

import typer

from fleet_provider.cli.console import print_json, progress, warn
from fleet_provider.cli.options import AllStacks, AsJson, FromFile, IdentityFile, StackName, User
from fleet_provider.errors import FleetError

if TYPE_CHECKING:
    from fleet_provider.cli.choosing import Source
    from fleet_provider.planning.hardware import Cordon

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or the start of it.")]
AllUsers = Annotated[bool, typer.Option("--all-users", help="Other people's jobs too.")]
Target = Annotated[str, typer.Argument(metavar="FLEET:NUM")]


def register(app: typer.Typer) -> None:
    for command in (queue, logs, cancel, cordon, uncordon):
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

    from fleet_provider.cli import job_view
    from fleet_provider.cli.choosing import Source
    from fleet_provider.lifecycle.jobs.listing import survey_jobs

    records = [one.record for one in Source(stack, all_stacks, from_file, user, identity_file).fleets(fleet)]
    with progress("Asking the nodes") as reporter:
        listing = asyncio.run(survey_jobs(records, reporter))
    listed = [one for one in listing.jobs if one.job.is_active or not active]
    shown = [one for one in listed if all_users or one.job.submission.user == job_view.person(user)]
    if as_json:
        jobs = [job_view.described(one.site.record, one.job) for one in shown]
        print_json({"jobs": jobs, "unseen": listing.unseen})
        return
    job_view.print_queue(shown, hidden=len(listed) - len(shown))
    for node, why in listing.unseen.items():
        warn(f"Jobs on {node} may be missing. {why}")


def logs(
    job: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, max=10**9, help="Only each rank's last lines.")] = None,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
) -> None:
    """Print a job's output. With --follow, exit with its code."""
    from fleet_provider.cli import job_view
    from fleet_provider.cli.choosing import Source

    records = [one.record for one in Source(stack, all_stacks, from_file, user, identity_file).fleets()]
    raise typer.Exit(job_view.show_logs(records, job, tail, follows=follow))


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
    import asyncio

    from fleet_provider.cli import job_view
    from fleet_provider.cli.choosing import Source
    from fleet_provider.lifecycle.jobs.listing import cancel_job

    records = [one.record for one in Source(stack, all_stacks, from_file, user, identity_file).fleets()]
    with progress("Cancelling") as reporter:
        before, after = asyncio.run(
            cancel_job(records, job, None if all_users else job_view.person(user), reporter)
        )
    if as_json:
        print_json(job_view.described(before.site.record, after))
    elif before.job.is_active:
        typer.echo(job_view.verdict(after))
    else:
        typer.echo(f"Nothing to cancel. {job_view.verdict(after)}")


def cordon(
    target: Target,
    reason: Annotated[str, typer.Option(help="For the others to read.")] = "",
    stack: StackName = None,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
) -> None:
    """Keep new jobs off a node. Those that are running go on."""
    from fleet_provider.cli.choosing import Source
    from fleet_provider.cli.job_view import person
    from fleet_provider.planning.hardware import Cordon

    _mark(Source(stack, False, from_file, user, identity_file), target, Cordon(person(user), reason))


def uncordon(
    target: Target,
    stack: StackName = None,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
) -> None:
    """Let a node take jobs again."""
    from fleet_provider.cli.choosing import Source

    _mark(Source(stack, False, from_file, user, identity_file), target, None)


def _mark(source: "Source", target: str, mark: "Cordon | None") -> None:
    import asyncio

    from fleet_provider.cli.choosing import node_in, split_target
    from fleet_provider.lifecycle.jobs.cordoning import set_cordon
    from fleet_provider.lifecycle.watching import locate
    from fleet_provider.planning.usage import gpu_work, own_work
    from fleet_provider.planning.wording import some

    name, num = split_target(target)
    if num is None:
        raise FleetError(f"Name one node, such as {name}:0. `pulumi-fleet status` shows the numbers.")
    with progress("Reaching the node") as reporter:
        record = asyncio.run(locate(source.fleet(name).record, reporter))
        node = node_in(record, num)
        survey = asyncio.run(set_cordon(record, node, mark))
    typer.echo(f"{record.name_of(node)} is {'cordoned' if mark else 'in service'}.")
    if mark and (work := own_work(survey) or gpu_work(survey)):
        typer.echo(f"Still running there: {some(work)}.")
