"""Turns Ray's jobs into our own `Job` values, so that one queue shows both."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fleet_provider.errors import FleetError
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import some
from fleet_provider.planning.jobs.job import Job, Phase, Rank, Submission
from fleet_provider.planning.jobs.queue_row import QueueRow
from fleet_provider.schedulers.ray.decisions import Cluster
from fleet_provider.spec import Spec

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
    """Reads an entry of the Jobs API, which does not say where a job's tasks run. It gets every node."""
    job = _job(entry, list(map(cluster.name_of, cluster.members)))
    return RayJob(cluster, job, bool(entry.get("submission_id")))


def read_posted(fleet: FleetRecord[Spec], line: str) -> QueueRow | None:
    """Reads a line that a head's keeper wrote, or returns None. Any login may have changed it."""

    def cleaned(value: object) -> object:
        if isinstance(value, dict):
            return {name: cleaned(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", value) if isinstance(value, str) else value

    try:
        entry: Any = cleaned(json.loads(line))
        job = _job({**entry, "end_time": 0, "driver_exit_code": 0}, list(map(str, entry["nodes"])))
        is_sound = job.is_active and 0 <= job.submission.submitted < 2**37
        return QueueRow.of(fleet, job, str(entry["cluster"])) if is_sound else None
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return None


def with_posted(asked: Sequence[QueueRow], posted: Sequence[QueueRow]) -> list[QueueRow]:
    """Returns the rows that Ray gave, on the nodes that the jobs use, and then those that it did not give."""
    others = {(row.fleet_id, row.ray, row.job.submission.id): row for row in posted}
    rows = []
    for row in asked:
        other = others.pop((row.fleet_id, row.ray, row.job.submission.id), None)
        used = [rank for rank in row.job.ranks if other and rank.node in other.nodes]
        ranks = tuple(replace(rank, rank=place) for place, rank in enumerate(used))
        job = Job(replace(row.job.submission, size=len(ranks)), ranks)
        rows.append(replace(row, job=job) if ranks else row)
    return [*rows, *others.values()]


def _job(entry: Mapping[str, Any], nodes: Sequence[str]) -> Job:
    status, code = entry["status"], entry.get("driver_exit_code")
    started, ended = (int(entry.get(name) or 0) // 1000 or None for name in ("start_time", "end_time"))
    submission = Submission(
        str(entry.get("submission_id") or entry["job_id"]),
        str((entry.get("metadata") or {}).get("user", "")),
        str(entry.get("entrypoint") or ""),
        len(nodes),
        started or 0,
    )
    # A status that is new to us must not free the nodes.
    phase = _PHASES.get(status, "running")
    exit_code = {"SUCCEEDED": 0, "FAILED": _shell_exit_code(code or 1)}.get(status)
    started = None if phase == "starting" else started
    ranks = tuple(
        Rank(submission, rank, "", phase, exit_code, started, ended, node) for rank, node in enumerate(nodes)
    )
    return Job(submission, ranks)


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
