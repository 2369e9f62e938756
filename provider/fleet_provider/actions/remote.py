"""Logs in to one node or job, or runs a command on many.

`hosts.ssh.commands` is imported late: it loads asyncssh, which is slow, and whose warnings `open_ssh` hides.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from fleet_provider.actions.callbacks import Announce
from fleet_provider.actions.jobs import open_job
from fleet_provider.actions.source import FleetSource, why_no_login
from fleet_provider.errors import FleetError, NoSuchTarget
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.jobs.sessions import Attach, forwarding
from fleet_provider.lifecycle.jobs.start import argv_of
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from fleet_provider.planning.jobs.job import NoSuchJob
from fleet_provider.planning.jobs.request_checks import check_ports
from fleet_provider.schedulers.protocol import JobHandle

if TYPE_CHECKING:
    from fleet_provider.hosts.ssh.connections import Connections

_MOST_KEPT = 1_000_000


class LineSink(Protocol):
    def begin(self, nodes: Sequence[str]) -> None:
        """Learns the names of all the nodes. It is called once, before the first `write`."""

    def write(self, node: str, is_error: bool, lines: Sequence[bytes]) -> None:
        """Takes whole lines, without their ends, from a node's stdout or stderr."""


@dataclass(frozen=True)
class CommandResult:
    """How a command ended on one node. The field names are the keys of `--json`.

    Output that went to a `LineSink` is not kept here.
    """

    num: int
    name: str
    exit_code: int | None
    stdout: str
    stderr: str
    truncated: bool
    error: str | None


async def log_in(
    source: FleetSource,
    target: str,
    command: Sequence[str],
    reporter: Reporter,
    attach: Attach,
    announce: Announce,
    forward: Sequence[int] = (),
) -> int:
    """Calls `attach` for the target's first running node, or inside the job of that id or name."""
    check_ports(forward)
    async with (
        _entrance(source, target, command, reporter) as (connections, endpoint, line),
        forwarding(connections, endpoint, forward, reporter, announce),
    ):
        return await attach(connections, endpoint, line)


@asynccontextmanager
async def _entrance(
    source: FleetSource, target: str, command: Sequence[str], reporter: Reporter
) -> AsyncIterator[tuple["Connections", Endpoint, str | None]]:
    try:
        fleet, nodes = await source.nodes(target, reporter)
    except NoSuchTarget as no_target:
        async with AsyncExitStack() as stack:
            try:
                found = await stack.enter_async_context(open_job(source, target, reporter))
            except NoSuchJob as no_job:
                raise NoSuchTarget(f"{no_target}\n{no_job}") from None
            yield await _job_entrance(found, command)
        return
    record = fleet.record
    node = min(nodes, key=lambda node: (not node.is_running, node.status == "unreachable"))
    if cause := why_no_login(node):
        raise FleetError(f"{record.name_of(node)}: {cause}")
    async with open_ssh(record.spec, record.pins) as ssh:
        from fleet_provider.hosts.ssh.commands import command_line

        line = command_line(command, with_env=bool(record.spec.env))
        yield ssh.connections, endpoints(record)[node.num], line


async def _job_entrance(found: JobHandle, command: Sequence[str]) -> tuple["Connections", Endpoint, str]:
    job, jobs = found.row.job, found.reach().jobs
    rank = next((rank for rank in job.ranks if rank.phase == "running"), None)
    if not rank:
        first = job.ranks[0]
        hint = f" Its folder was {first.folder} on {first.node}." if first.folder else ""
        raise FleetError(f"Job {job.submission.id} is not running.{hint}")
    return jobs.connections, *await found.entrance(rank.node, argv_of(command))


async def run_on_nodes(
    source: FleetSource,
    target: str,
    command: Sequence[str],
    reporter: Reporter,
    *,
    timeout: float | None,
    sink: LineSink | None,
) -> tuple[CommandResult, ...]:
    """Runs the command on all the target's nodes at once. Without a `sink`, the results hold the output."""
    if not command[0].strip():
        raise FleetError("The command is empty. Give it after `--`.")
    fleet, listed = await source.nodes(target, reporter)
    record, nodes = fleet.record, {node.num: node for node in listed}
    outputs = {num: _Output(record.name_of(node), sink) for num, node in nodes.items()}
    logins = endpoints(record)
    reporter.status("running the command")
    if sink:
        sink.begin([output.node for output in outputs.values()])
    async with open_ssh(record.spec, record.pins) as ssh:
        from fleet_provider.hosts.ssh.commands import command_line, run_command

        line = command_line(command, with_env=bool(record.spec.env))

        async def run_on(num: int) -> int:
            if cause := why_no_login(nodes[num]):
                raise FleetError(cause)
            try:
                return await run_command(ssh.connections, logins[num], line, outputs[num].add, timeout)
            finally:
                outputs[num].finish()

        codes, errors = await each(nodes, run_on)
    return tuple(output.result(num, codes.get(num), errors.get(num)) for num, output in outputs.items())


class _Output:
    """One node's output. It goes to the sink in whole lines, or is kept if there is no sink."""

    def __init__(self, node: str, sink: LineSink | None) -> None:
        self.node, self._sink = node, sink
        self._held = {False: b"", True: b""}

    def add(self, is_error: bool, data: bytes) -> None:
        from fleet_provider.hosts.ssh.commands import split_lines

        if self._sink:
            lines, self._held[is_error] = split_lines(self._held[is_error] + data)
            self._sink.write(self.node, is_error, lines)
        else:
            self._held[is_error] += data[: _MOST_KEPT + 1 - len(self._held[is_error])]

    def finish(self) -> None:
        for is_error, rest in self._held.items():
            if rest and self._sink:
                self.add(is_error, b"\n")

    def result(self, num: int, exit_code: int | None, error: FleetError | None) -> CommandResult:
        out, err = (self._held[is_error][:_MOST_KEPT].decode(errors="replace") for is_error in (False, True))
        truncated = max(map(len, self._held.values())) > _MOST_KEPT
        return CommandResult(num, self.node, exit_code, out, err, truncated, str(error) if error else None)
