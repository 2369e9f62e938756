"""Starts a job, all or nothing: leases every chosen node, copies the workdir, then starts every rank."""

import secrets
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fleet_provider.errors import FleetError
from fleet_provider.hosts.job_runner import RankCommand
from fleet_provider.hosts.jobs import Grant, LeaseRequest, Refusal
from fleet_provider.hosts.ledger_format import encode_details
from fleet_provider.lifecycle.concurrency import each, every, heartbeat
from fleet_provider.lifecycle.jobs.connection import FleetConnection
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.gpus import model_name
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted, counted, some
from fleet_provider.planning.jobs.container import container_for
from fleet_provider.planning.jobs.env import RankLayout, cards_of, leader_address, rank_env
from fleet_provider.planning.jobs.folders import check_name
from fleet_provider.planning.jobs.job import Job, Rank, Submission
from fleet_provider.planning.jobs.queue_row import QueueRow
from fleet_provider.planning.jobs.request_checks import (
    check_array,
    check_command,
    check_image,
    check_ports,
    check_variables,
)
from fleet_provider.planning.jobs.selection import Choice, Demand
from fleet_provider.spec import Spec

_MOST_RESTARTS = 1000


@dataclass(frozen=True)
class JobRequest:
    demand: Demand
    command: tuple[str, ...]
    """One word is a line for `sh`. Several are a program and its arguments, which no shell reads.

    With `tty`, no word is a shell.
    """
    user: str
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    archive: Path | None = None
    name: str | None = None
    on: tuple[str, ...] = ()
    """The nodes that it must run on."""
    time_limit: float | None = None
    """In seconds, as `parse_time_limit` gives it."""
    image: str | None = None
    tty: bool = False
    array: str | None = None
    """The numbers of its tasks, as sbatch takes them. Like `restarts`, it needs Slurm."""
    restarts: int = 0

    def __post_init__(self) -> None:
        check_command(self.command, tty=self.tty)
        check_variables(self.env)
        if self.name is not None:
            check_name(self.name)
        if self.image is not None:
            check_image(self.image)
        if self.array is not None:
            check_array(self.array)
        if not 0 <= self.restarts <= _MOST_RESTARTS:
            raise FleetError(f"--restarts takes a number from 0 to {_MOST_RESTARTS}, not {self.restarts}.")
        if self.tty and max(self.demand.nodes, len(self.on)) > 1:
            raise FleetError(
                "--tty takes one node. For a shell in a job on several, start it with --detach, "
                "and use `ssh JOB`."
            )

    @property
    def shown_command(self) -> str:
        return self.command[0] if len(self.command) == 1 else shlex.join(self.command) or "(a shell)"

    def check_forward(self, ports: Sequence[int]) -> None:
        check_ports(ports)
        if ports and (self.array or self.restarts):
            raise FleetError("--forward needs a job that stays on one node. Use `ssh JOB --forward PORT`.")

    def starts_in_folder(self, spec: Spec) -> bool:
        return bool(self.name or self.archive or self.image or spec.job_dir)


@dataclass(frozen=True)
class Started:
    record: FleetRecord[Spec]
    job: Job
    unlinked: str
    """Why the ranks cannot stop each other by themselves."""
    in_slurm: QueueRow | None = None

    @property
    def row(self) -> QueueRow:
        return self.in_slurm or QueueRow.of(self.record, self.job)


def argv_of(command: Sequence[str]) -> tuple[str, ...]:
    """The shell has its full path, because the job's PATH may lack it."""
    return ("/bin/sh", "-c", *command) if len(command) == 1 else tuple(command)


def warn_of_missing_env(record: FleetRecord[Spec], request: JobRequest, reporter: Reporter) -> None:
    """Values that the state or an export leaves out are only in a file of the login that deployed."""
    if unknown := [name for name in record.desired.unset_env if name not in request.env]:
        reporter.warn(
            f"The job lacks {some(unknown)} of the fleet's `env`, whose values this login cannot read. "
            "Pass your own with --env."
        )


class LeaseLost(FleetError):
    """A node was free when we probed it, and has been taken since."""


async def start(
    connection: FleetConnection, choice: Choice, request: JobRequest, reporter: Reporter
) -> Started:
    attempt = _Attempt(connection, choice, request)
    try:
        async with heartbeat(connection.jobs.patience, attempt.renew):
            await attempt.lease()
            attempt.warn_of_missing_env(reporter)
            if request.archive:
                reporter.status(f"Copying the workdir to {counted(len(choice.free_nodes), 'node')}")
                await attempt.copy(request.archive, reporter)
            await attempt.start()
    except BaseException:
        await attempt.undo(reporter)
        raise
    return attempt.started()


class _Attempt:
    def __init__(self, connection: FleetConnection, choice: Choice, request: JobRequest) -> None:
        self._jobs, self._choice, self._request = connection.jobs, choice, request
        self._names = [connection.record.name_of(free_node.node) for free_node in choice.free_nodes]
        self._logins = [connection.logins[name] for name in self._names]
        self._ranks = range(len(choice.free_nodes))
        shown = request.shown_command
        self._job = Submission(
            secrets.token_hex(4), request.user, shown, len(self._ranks), int(time.time()), request.name
        )
        self._token = secrets.token_hex(16)
        self._asked: set[int] = set()
        self._grants: dict[int, Grant] = {}
        self._started: dict[int, Rank] = {}
        self._may_have_started = False
        self._spec = choice.record.spec
        self._in_folder = request.starts_in_folder(self._spec)

    async def lease(self) -> None:
        # Rank 0 goes first: it picks the port, and lets only one of two rival launchers go on.
        await self._lease(0)
        await every(self._ranks[1:], self._lease, at_once=256)

    async def renew(self, _: int) -> None:
        await each(list(self._grants), lambda rank: self._jobs.renew(self._logins[rank], self._job.id))

    async def copy(self, archive: Path, reporter: Reporter) -> None:
        job = self._job.id
        by_rank = await every(
            self._ranks, lambda rank: self._jobs.copy_workdir(self._logins[rank], job, archive)
        )
        if kept := sorted(set().union(*by_rank.values())):
            reporter.warn(
                f"The job's folder has files that are newer than the workdir's, such as {some(kept)}. "
                "They were kept. To send yours instead, `touch` them."
            )

    def warn_of_missing_env(self, reporter: Reporter) -> None:
        if not all(grant.has_env for grant in self._grants.values()):
            warn_of_missing_env(self._choice.record, self._request, reporter)

    async def start(self) -> None:
        grants = [self._grants[rank] for rank in self._ranks]
        blocks, folders = tuple(grant.blocks for grant in grants), tuple(grant.folder for grant in grants)
        layout = RankLayout(self._job.id, grants[0].port, blocks, folders)
        self._may_have_started = True
        self._started = await every(self._ranks, lambda rank: self._start(rank, layout), at_once=256)

    async def _start(self, rank: int, layout: RankLayout) -> Rank:
        request, login, folder = self._request, self._logins[rank], layout.folders[rank]
        defaults, env = rank_env(self._choice, request.demand, layout, rank, request.env)
        cards = cards_of(self._choice, request.demand, layout, rank)
        inventory = self._choice.free_nodes[rank].probe.inventory
        container = container_for(request.image, self._spec, inventory, cards) if request.image else None
        command = RankCommand(argv_of(request.command), defaults, env, self._in_folder, container)
        gpus, model = tuple(card.index for card in cards), model_name(cards[0].name) if cards else ""
        seen = await self._jobs.start(login, self._job.id, command, encode_details(folder, gpus, model))
        began = Rank(
            self._job, rank, self._jobs.login(login), "running", started=seen.started if seen else None
        )
        return replace(began, node=self._names[rank], folder=folder, gpus=gpus, gpu_model=model)

    async def undo(self, reporter: Reporter) -> None:
        """Stops the job on every node that was asked, as one that failed to answer may still have acted."""
        job = self._job.id
        _, failures = await each(
            self._asked, lambda rank: self._jobs.stop(self._logins[rank], job, "stopped")
        )
        # A lease that never started lapses by itself.
        if failures and self._may_have_started:
            lines = (f"{self._names[rank]}: {error}" for rank, error in failures.items())
            reporter.warn(
                bulleted(f"Job {job} may still run here:", lines, f"Try: pulumi-fleet cancel {job}")
            )

    def started(self) -> Started:
        problems = ((self._names[rank], self._grants[rank].unlinked) for rank in self._ranks)
        unlinked = next((f"{name}: {problem}" for name, problem in problems if problem), "")
        return Started(self._choice.record, Job(self._job, tuple(self._started.values())), unlinked)

    async def _lease(self, rank: int) -> None:
        free_node = self._choice.free_nodes[rank]
        lease_request = LeaseRequest(
            rank,
            free_node.count,
            free_node.candidates,
            free_node.node.blocks,
            claim_id=self._choice.record.id if free_node.node.backend == "ssh" else None,
            address=free_node.node.internal_ip or "",
            leader=leader_address(self._choice),
            token=self._token,
            port=self._grants[0].port if rank else None,
            job_dir=self._spec.job_dir,
            mounts=tuple(self._spec.mounts),
            needs_folder=self._in_folder,
            time_limit=self._request.time_limit,
            image=self._request.image,
            tty=self._request.tty,
        )
        self._asked.add(rank)
        answer = await self._jobs.lease(self._logins[rank], self._job, lease_request)
        if isinstance(answer, Refusal):
            self._asked.remove(rank)
            raise LeaseLost(f"Could not lease {self._names[rank]}: {answer.reason}.")
        self._grants[rank] = answer
