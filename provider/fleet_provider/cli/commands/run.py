"""The `run` command."""

import asyncio
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from fleet_provider.actions.jobs import QueueRow
from fleet_provider.actions.run import run_job
from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.commands.jobs import exit_as
from fleet_provider.cli.console import print_json, progress
from fleet_provider.cli.options import FleetName, GpuRequest, Nodes
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.cli.views import jobs as view
from fleet_provider.cli.views.job_logs import log_printer
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.jobs.start import JobRequest
from fleet_provider.planning.jobs.env import RESERVED
from fleet_provider.planning.jobs.selection import Demand


@with_source_options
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
    wait: Annotated[bool, typer.Option("--wait", help="Wait for free nodes.")] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the job's id and return.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the job as JSON and return.")] = False,
    *,
    source: FleetSource,
) -> None:
    request = JobRequest(Demand.parse(nodes, gpu), tuple(command), source.person, _variables(env or []))
    follows = not (detach or as_json)
    with progress("looking for free nodes") as reporter, log_printer(reporter, follows=follows) as printer:
        sink = printer if follows else None
        started = asyncio.run(
            run_job(
                source, fleet, request, reporter, reporter.announce, workdir=workdir, wait=wait, sink=sink
            )
        )
    if follows:
        exit_as(started.job)
    if as_json:
        print_json(view.as_json(QueueRow(started.record, started.job)))
    else:
        typer.echo(started.job.submission.id)


def _variables(entries: Sequence[str]) -> dict[str, str]:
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
