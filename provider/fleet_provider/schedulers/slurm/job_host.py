"""Submits, lists and cancels jobs through a login on Slurm's controller (see slurm_jobs.sh)."""

import base64
import gzip
import json
import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from fleet_provider.errors import CouldNotAsk, FleetError
from fleet_provider.hosts.scripts.compose import Answer, compose
from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle.jobs.connection import FleetConnection
from fleet_provider.planning.jobs.queue_row import QueueRow
from fleet_provider.schedulers.slurm.job import (
    SlurmJob,
    Submitted,
    our_name,
    read_jobs,
    row_of,
    squeue_format,
)

# Slurm's commands try a busy controller again and again.
_LONGEST_REQUEST = 120


def size_of(archive: Path | None) -> int:
    return archive.stat().st_size if archive else 0


@dataclass
class Controller:
    connection: FleetConnection
    node: str
    """Slurm's name of its node."""
    prefix: str
    """What goes before its jobs' ids: `FLEET/` where there are several clusters."""

    @property
    def endpoint(self) -> Endpoint:
        name = our_name(self.connection.record, self.node)
        if name not in self.connection.logins:
            raise CouldNotAsk(f"Slurm's controller is on {name}, which is not running.")
        return self.connection.logins[name]

    @property
    def login(self) -> str:
        return self.connection.jobs.login(self.endpoint)

    def row(self, parts: Sequence[SlurmJob]) -> QueueRow:
        return row_of(self.connection.record, parts, self.prefix, self.login)

    async def jobs(self, number: int | None = None) -> tuple[list[SlurmJob], str]:
        """Returns one job's parts, or all jobs. If slurmctld is silent: those that have ended, and why."""
        separator = f"|{secrets.token_hex(4)}|"
        data = {"only": "" if number is None else str(number), "fields": squeue_format(separator)}
        answer = await self._run("show_slurm_jobs", data, read_only=True)
        queue, ended, submitted = (
            gzip.decompress(base64.b64decode("".join(answer.get(tag, ())))).decode(errors="replace")
            for tag in ("queue", "ended", "submitted")
        )
        jobs = read_jobs(queue, separator, ended, "".join(answer["zone"]), submitted)
        jobs = [job for job in jobs if number in (None, job.number)]
        if "silent" not in answer:
            return jobs, ""
        said = printable(answer["silent"][0])
        why = f"The controller on {self.node} does not answer{said and f' ({said})'}."
        why += " `pulumi up --refresh` starts it again."
        # An array may have more tasks, and a lost job may have been restarted.
        return [job for job in jobs if not job.tasks and job.state != "NODE_FAIL"], why

    async def submit(
        self, record: Submitted, options: Sequence[str], batch: str, archive: Path | None
    ) -> tuple[int, bool]:
        """Returns the job's number, and whether this login has the file with the fleet's `env`."""
        data = {
            "key": record.key,
            "record": json.dumps(asdict(record)),
            "job_dir": record.job_dir or "",
            "batch": batch,
            "size": str(size_of(archive) or ""),
        }
        answer = await self._run(f"submit_job {shlex.join(options)}", data, upload=archive)
        return int(answer["id"][0]), "env" in answer

    async def cancel(self, job: str, owner: str) -> None:
        await self._run("cancel_job", {"only": job, "owner": owner})

    async def _run(
        self, step: str, data: Mapping[str, str], *, read_only: bool = False, upload: Path | None = None
    ) -> Answer:
        # This loads asyncssh, which is slow.
        from fleet_provider.hosts.scripts.run import run_script

        script = compose(["ledger", "folder", "slurm_jobs"], ["enter_slurm", step], data, read_only, upload)
        limit = self.connection.record.spec.timeouts.probe + (5 if read_only else _LONGEST_REQUEST)
        # The controller may have moved since an export was written.
        for _ in range(2):
            answer = await run_script(self.connection.jobs.connections, self.endpoint, script, limit)
            if "controller" not in answer:
                return answer
            self.node = printable(answer["controller"][0])
        raise FleetError("The nodes disagree on where Slurm's controller is. Run `pulumi up`.")
