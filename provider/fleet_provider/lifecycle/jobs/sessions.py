"""Joins a person to a running job: by a terminal, and by tunnels to its ports."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle.concurrency import heartbeat
from fleet_provider.lifecycle.jobs.connection import FleetConnection
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.jobs.job import Job

if TYPE_CHECKING:
    from fleet_provider.hosts.ssh.connections import Connections

Attach = Callable[["Connections", Endpoint, str | None], Awaitable[int]]
"""Runs a line, or a login shell, with the person's input and output. Returns its exit code."""


@asynccontextmanager
async def forwarding(
    connections: "Connections",
    endpoint: Endpoint,
    ports: Sequence[int],
    reporter: Reporter,
    announce: Callable[[str], None],
) -> AsyncIterator[dict[int, str]]:
    """Yields the address on this computer of each port."""
    # Imported here because it loads asyncssh, which is slow, and whose warnings the login has hidden by now.
    from fleet_provider.hosts.ssh.tunnels import LOOPBACK, open_tunnel

    local = {}
    with ExitStack() as servers:
        for port in dict.fromkeys(ports):
            server = await open_tunnel(connections, endpoint, port, reporter.warn)
            servers.callback(server.close)
            local[port] = f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}"
            announce(f"Port {port} is at http://{local[port]}")
        yield local


async def hold_terminal(connection: FleetConnection, job: Job, attach: Attach) -> None:
    """Runs the command of a job that waits for its terminal. The node ends the job if our beats stop."""
    jobs, login, job_id = connection.jobs, connection.logins[job.ranks[0].node], job.submission.id
    try:
        async with heartbeat(jobs.patience, lambda _: jobs.renew(login, job_id)):
            await attach(jobs.connections, login, await jobs.entrance(login, job_id, None))
    except BaseException:
        with suppress(FleetError):
            await jobs.stop(login, job_id, "cancelled")
        raise
