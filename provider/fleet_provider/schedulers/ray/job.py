"""Turns Ray's jobs into our own `Job` values, so that one queue shows both."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fleet_provider.errors import FleetError
from fleet_provider.model.wording import some
from fleet_provider.planning.jobs.job import Job, Phase, Rank, Submission
from fleet_provider.schedulers.ray.decisions import Cluster

_PHASES: dict[str, Phase] = {
    "PENDING": "starting",
    "SUCCEEDED": "exited",
    "FAILED": "exited",
    "STOPPED": "cancelled",
}


@dataclass(frozen=True)
class RayJob:
    cluster: Cluster
    job: Job
    is_submitted: bool
    """False for a script that called `ray.init` by itself. Ray keeps no log of it, and cannot stop it."""

    @property
    def id(self) -> str:
        return self.job.submission.id


def read_job(cluster: Cluster, entry: Mapping[str, Any]) -> RayJob:
    """Reads an entry of the Jobs API. A job holds every node, as its tasks may land on any."""
    status, code = entry["status"], entry.get("driver_exit_code")
    started, ended = (int(entry.get(name) or 0) // 1000 or None for name in ("start_time", "end_time"))
    submission = Submission(
        str(entry.get("submission_id") or entry["job_id"]),
        str((entry.get("metadata") or {}).get("user", "")),
        str(entry.get("entrypoint") or ""),
        len(cluster.members),
        started or 0,
    )
    # A status that is new to us must not free the nodes.
    phase = _PHASES.get(status, "running")
    exit_code = {"SUCCEEDED": 0, "FAILED": _shell_exit_code(code or 1)}.get(status)
    started = None if phase == "starting" else started
    ranks = tuple(
        Rank(submission, rank, "", phase, exit_code, started, ended, cluster.name_of(member))
        for rank, member in enumerate(cluster.members)
    )
    return RayJob(cluster, Job(submission, ranks), bool(entry.get("submission_id")))


def could_be_ours(job_id: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{0,8}", job_id))


def find_job(jobs: Sequence[RayJob], wanted: str) -> RayJob | None:
    """Finds a job by `ID` or `CLUSTER/ID`. A prefix will do, unless it could begin one of our own job ids."""
    names = [(found, (found.id, f"{found.cluster.owner.resource}/{found.id}")) for found in jobs]
    matches = [found for found, known in names if wanted in known]
    if not matches and not could_be_ours(wanted):
        place = 1 if "/" in wanted else 0
        matches = [found for found, known in names if known[place].startswith(wanted)]
    if len(matches) > 1:
        choices = some(f"{found.cluster.owner.resource}/{found.id}" for found in matches)
        raise FleetError(f"{wanted!r} fits several Ray jobs. Give one of: {choices}.")
    return matches[0] if matches else None


def _shell_exit_code(code: int) -> int:
    return 128 - code if code < 0 else code
