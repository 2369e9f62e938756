"""The handle of one job."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from fleet_provider.actions.source import FleetSource
from fleet_provider.actions.watched_job import WatchedJob
from fleet_provider.errors import CouldNotAsk, WaitTimeout
from fleet_provider.model.wording import some
from pulumi_fleet import results
from pulumi_fleet._client import convert
from pulumi_fleet._client.arguments import Tail, checked
from pulumi_fleet._client.logs import log_lines
from pulumi_fleet._client.runner import Log, Runner

_LAST_LOOK_SECONDS = 3


class Job:
    """A job that `Client.run` started or `Client.job` found. It works until its client is closed."""

    def __init__(
        self, runner: Runner, watched: WatchedJob, client: object, tunnels: Mapping[int, str] | None = None
    ) -> None:
        """Holds on to `client`, whose runner would close without it."""
        self._runner, self._watched, self._client = runner, watched, client
        self._tunnels = tunnels or {}

    def __repr__(self) -> str:
        seen = self._seen
        state = seen.status if self._watched.has_ended else f"last seen {seen.status}"
        place = some(seen.nodes) or seen.fleet
        return f"<Job {' '.join(filter(None, [seen.id, seen.name]))} on {place}: {state}>"

    @property
    def id(self) -> str:
        """Its id, which the commands take too."""
        return self._seen.id

    @property
    def name(self) -> str | None:
        """The name that it was given."""
        return self._seen.name

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of its nodes, in the order of the ranks."""
        return self._seen.nodes

    @property
    def folder(self) -> str | None:
        """Its folder on the first node."""
        return self._seen.folder

    @property
    def tunnels(self) -> Mapping[int, str]:
        """The address on this computer of each port in `forward`, such as `{8888: "127.0.0.1:8888"}`."""
        return dict(self._tunnels)

    @property
    def status(self) -> results.JobStatus:
        """Short for `info().status`."""
        return self.info().status

    def info(self) -> results.JobInfo:
        """Returns all that is known of it. Until it has ended, each call asks its nodes."""
        if not self._watched.has_ended:
            self._runner.call(lambda source: self._watched.look(source, Log()))
        return self._seen

    @checked
    def logs(self, *, follow: bool = False, tail: Tail = None) -> Iterator[results.LogLine]:
        """Yields its lines, as `Client.logs` does."""
        return log_lines(
            self._runner,
            lambda source, sink: self._watched.read(source, Log(), sink, tail=tail, follow=follow),
            self,
        )

    @checked
    def wait(self, timeout: Annotated[float, Field(ge=0)] | None = None) -> int:
        """Waits for its end, and returns its exit code. After `timeout` seconds it raises `WaitTimeout`.

        Neither that nor Ctrl-C ends the job. It raises `CouldNotAsk` if a node stays silent for minutes.
        """

        async def in_time(source: FleetSource) -> bool:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._watched.wait(source, Log())
                return True
            # The job may have ended, and the time been too short for an answer.
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_LOOK_SECONDS):
                    await self._watched.look(source, Log())
            return False

        is_in_time = self._watched.has_ended or self._runner.call(in_time)
        seen = self._seen
        if seen.exit_code is not None:
            return seen.exit_code
        if is_in_time:
            raise CouldNotAsk(f"Lost touch with job {seen.id} before its end. {seen.reason}")
        raise WaitTimeout(f"Job {seen.id} has not ended after {timeout:g} s, and goes on.")

    @checked
    def cancel(self, *, all_users: bool = False) -> results.JobInfo:
        """Ends it, with all its processes. A job that has ended stays as it is."""
        if not self._watched.has_ended:
            self._runner.call(lambda source: self._watched.cancel(source, Log(), all_users=all_users))
        return self._seen

    @property
    def _seen(self) -> results.JobInfo:
        return convert.of_job(self._watched.row)
