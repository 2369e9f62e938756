"""Says where the folder of a job lies on its nodes."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from fleet_provider.errors import FleetError
from fleet_provider.planning.jobs.job import Rank, Submission

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_ID = re.compile(r"[0-9a-f]{8}(-[0-9]+)?")


@dataclass(frozen=True)
class JobFolder:
    path: str
    name: str | None
    job: str | None
    """The id of the last job that ran in it."""
    rank: int | None
    """That job's rank on this node. Where nodes share the folder, it is that of any of them."""
    modified: int
    """When a job last ran in it, or an entry of it last changed."""
    in_use: bool
    """A job is running in it, on this node or on another that shares the file system."""


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise FleetError(
            f"{name!r} cannot name a job. Use up to 63 letters, digits, `.`, `_` and `-`, "
            "with a letter or digit first."
        )
    if _ID.fullmatch(name):
        raise FleetError(f"{name!r} cannot name a job, because it looks like a job's id.")


def folder_of_person(person: str) -> str:
    """Returns a file name that no other person has."""
    return re.sub(r"^\.", "%2E", quote(person, safe="@+")) or "%"


def folder_of(job: Submission, rank: int, job_dir: str | None) -> str:
    """Returns the path below `job_dir`, or without that below ~/pulumi-fleet-work.

    Ranks have the same path wherever the folder outlasts one run, so that all find rank 0's checkpoint.
    """
    if job.name or job_dir:
        return f"{folder_of_person(job.user)}/{job.name or job.id}"
    return f"{job.id}-{rank}"


def kept_log_of(rank: Rank) -> str:
    """Returns the path of the copy of a rank's log that a fleet with `job_dir` keeps."""
    return f"{rank.folder}/pulumi-fleet-logs/{rank.submission.id}-{rank.rank}.log"
