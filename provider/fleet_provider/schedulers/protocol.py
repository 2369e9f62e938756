"""What `queue`, `logs` and `cancel` need of whatever runs jobs: the launcher, Ray or Slurm."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Protocol

from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle.jobs.connection import FleetConnection
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.jobs.job import Job
from fleet_provider.planning.jobs.queue_row import QueueRow


class LogSink(Protocol):
    def begin(self, job_id: str, ranks: int) -> None:
        """Learns whose logs follow. It is called once, before the first `write`."""

    def write(self, node: str | None, data: bytes) -> Awaitable[object] | None:
        """Takes the next piece of a node's log. The node is None for Ray, which keeps one log for all.

        If it is full, it returns what to wait for before the next piece.
        """


class JobHandle(Protocol):
    @property
    def row(self) -> QueueRow:
        """The job as it was when it was found."""

    async def read_logs(self, sink: LogSink, reporter: Reporter, *, tail: int | None, follow: bool) -> Job:
        """Sends the logs to `sink`, and returns the job. With `follow`, it waits for the job to end."""

    async def cancel(self, only_of: str | None) -> QueueRow:
        """Returns the job once it has ended. Raises if it belongs to someone other than `only_of`."""

    def reach(self) -> FleetConnection:
        """Returns the connection to the nodes that have its folders. Raises if it has none."""

    async def entrance(self, node: str, argv: Sequence[str]) -> tuple[Endpoint, str]:
        """Returns the login to a node, and a line for its shell that runs `argv` inside the running job."""


class Scheduler(Protocol):
    """A place that does not answer raises nothing, and is added to `unseen`."""

    @property
    def unseen(self) -> Mapping[str, str]:
        """Why jobs may be missing from the answers so far, by node or cluster."""

    async def rows(self) -> Sequence[QueueRow]:
        """Returns the jobs of all users."""

    async def find(self, word: str) -> JobHandle | None:
        """Returns the job that an id or a name means. Raises if it may mean several."""
