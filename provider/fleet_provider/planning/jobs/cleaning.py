"""Decides which job folders `clean` may remove."""

from pathlib import PurePosixPath

from fleet_provider.planning.jobs.folders import JobFolder, folder_of_person
from fleet_provider.planning.jobs.queue_row import QueueRow


def is_clearable(folder: JobFolder, last: QueueRow | None, cutoff: float) -> bool:
    """`last` is the last job that ran in the folder, if any record of it is left."""
    if folder.in_use or folder.modified > cutoff:
        return False
    return last is None or not (last.may_run or (last.job.ended or 0) > cutoff)


def is_own(folder: JobFolder, last: QueueRow | None, person: str) -> bool:
    """People often share a login, so a folder whose owner nobody knows is not taken for one's own."""
    is_below_person = PurePosixPath(folder.path).parent.name == folder_of_person(person)
    return is_below_person or (last is not None and last.job.submission.user == person)
