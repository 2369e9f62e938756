"""Commands that find room for a job and start it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleet_provider.cli.commands import jobs as job_control
from fleet_provider.cli.console import print_json, print_table, progress, warn
from fleet_provider.cli.options import AllStacks, AsJson, FromFile, IdentityFile, StackName, User
from fleet_provider.errors import FleetError

if TYPE_CHECKING:
    from fleet_provider.actions.source import FleetSource
    from fleet_provider.model.record import FleetRecord
    from fleet_provider.spec import Spec

Nodes = Annotated[int, typer.Option("--nodes", "-n", help="How many nodes.")]
GpuRequest = Annotated[
    str | None,
    typer.Option("--gpu", metavar="SPEC", help="For each node, such as H100:2. Default: whole nodes."),
]
FleetName = Annotated[str | None, typer.Option("--fleet", help="This fleet or none.")]


def register(app: typer.Typer) -> None:
    app.command()(select)
    # What follows the command's first word is the command's, even without `--`.
    app.command(context_settings={"allow_interspersed_args": False})(run)
    job_control.register(app)


def select(
    nodes: Nodes = 1,
    gpu: GpuRequest = None,
    fleet: FleetName = None,
    as_json: AsJson = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
) -> None:
    """Name the smallest fleet with enough free nodes. Reserves nothing."""
    import asyncio

    from fleet_provider.actions.source import FleetSource
    from fleet_provider.lifecycle.jobs.snapshots import look
    from fleet_provider.lifecycle.outputs import instance
    from fleet_provider.planning.jobs.selection import Demand, NoRoom, choose
    from fleet_provider.planning.nodes.free_gpus import count_gpus

    demand = Demand.parse(nodes, gpu)
    records = _candidates(FleetSource(stack, all_stacks, from_file, user, identity_file), fleet)
    with progress("Looking at the nodes") as reporter:
        snapshots = asyncio.run(look(records, reporter))
    try:
        choice = choose(snapshots, demand)
    except NoRoom as shortage:
        if as_json:
            print_json({"fleet": None, "nodes": [], "shortfalls": shortage.shortfalls})
        raise
    record = choice.record
    if as_json:
        print_json(
            {
                "fleet": record.name,
                "nodes": [instance(record, free_node.node) for free_node in choice.free_nodes],
            }
        )
        return
    rows = []
    for free_node in choice.free_nodes:
        node, gpus = free_node.node, count_gpus(free_node.node, free_node.probe)
        free = f"{gpus.free} of {gpus.total} {node.gpu_name}" if gpus.total else None
        rows.append((record.name, node.num, node.hostname, node.internal_ip, free))
    print_table(("FLEET", "NODE", "HOST", "INTERNAL IP", "FREE GPUS"), rows)


def run(
    command: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND", help="After --: a program and its arguments, or one line for sh."),
    ],
    nodes: Nodes = 1,
    gpu: GpuRequest = None,
    fleet: FleetName = None,
    workdir: Annotated[
        Path | None, typer.Option(help="Copy this folder to each node, and start there.", readable=False)
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option("--env", "-e", metavar="NAME[=VALUE]", help="A variable for the job.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for room.")] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the job's id and return.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the job as JSON and return.")] = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
) -> None:
    """Start a command on free nodes, stream its logs, and exit with its code."""
    import asyncio
    import tempfile

    from fleet_provider.actions.source import FleetSource
    from fleet_provider.cli.views import job_logs
    from fleet_provider.cli.views import jobs as job_view
    from fleet_provider.lifecycle.jobs.start import JobRequest
    from fleet_provider.lifecycle.jobs.submit import launch
    from fleet_provider.lifecycle.jobs.workdir import pack
    from fleet_provider.model.wording import some
    from fleet_provider.planning.jobs.selection import Demand

    demand, variables = Demand.parse(nodes, gpu), _variables(env or [])
    if not command[0].strip():
        raise FleetError("The command is empty. Give it after `--`.")
    records = _candidates(FleetSource(stack, all_stacks, from_file, user, identity_file), fleet)
    # New nodes are made for the fleet's own login.
    may_grow = not (user or identity_file)
    with tempfile.TemporaryDirectory() as scratch, progress("Looking for room") as reporter:
        archive = workdir and pack(workdir, Path(scratch))
        request = JobRequest(demand, tuple(command), job_view.person(user), variables, archive)
        started = asyncio.run(launch(records, request, reporter, job_view.note, wait=wait, may_grow=may_grow))
    job = started.job
    job_view.note(f"Job {job.submission.id} started on {some(rank.node for rank in job.ranks)}.")
    if not (detach or as_json):
        raise typer.Exit(job_logs.attend(started.record, job))
    if started.unlinked:
        warn(
            "If a rank fails, the others run on until your next `queue` or `logs`, "
            f"because they cannot tell each other ({started.unlinked})."
        )
    if as_json:
        print_json(job_view.described(job_view.QueueRow(started.record, job)))
    else:
        typer.echo(job.submission.id)


def _candidates(source: "FleetSource", name: str | None) -> "list[FleetRecord[Spec]]":
    return [one.record for one in (source.fleets() if name is None else [source.fleet(name)])]


def _variables(entries: Sequence[str]) -> dict[str, str]:
    from fleet_provider.planning.jobs.env import RESERVED

    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise FleetError("--env takes NAME=VALUE or NAME: letters, digits and _, with no digit first.")
        if name in RESERVED:
            raise FleetError(f"--env cannot set {name}, which `run` sets for each rank.")
        if not equals and name not in os.environ:
            raise FleetError(f"--env {name} passes on your own value, but it is not set here.")
        variables[name] = value if equals else os.environ[name]
    return variables
