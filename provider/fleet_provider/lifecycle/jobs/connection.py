"""Opens the SSH connections through which jobs are run on a fleet."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle.observe import locate
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import Spec

if TYPE_CHECKING:
    from fleet_provider.hosts.jobs import HostJobs


@dataclass(frozen=True)
class FleetConnection:
    record: FleetRecord[Spec]
    jobs: "HostJobs"
    logins: Mapping[str, Endpoint]
    """The login to each node that may be running, by node name."""


@asynccontextmanager
async def open_connections(
    records: Sequence[FleetRecord[Spec]], reporter: Reporter
) -> AsyncIterator[list[FleetConnection]]:
    """Connects to the fleets. It asks the clouds first, as nodes may have changed since they were saved."""
    located = await asyncio.gather(*(locate(record, reporter) for record in records))
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(open_connection(record)) for record in located]


@asynccontextmanager
async def open_connection(record: FleetRecord[Spec]) -> AsyncIterator[FleetConnection]:
    spec, by_number = record.spec, endpoints(record)
    running = (node for node in record.nodes if node.num in by_number and node.status != "stopped")
    logins = {record.name_of(node): by_number[node.num] for node in running}
    async with open_ssh(spec, record.pins) as ssh:
        from fleet_provider.hosts.jobs import HostJobs

        yield FleetConnection(record, HostJobs(ssh.connections, spec.timeouts.probe), logins)
