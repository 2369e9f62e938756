"""Removes the folders that a person's old jobs left on the nodes."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet_provider.actions.callbacks import Confirm, require_consent
from fleet_provider.actions.source import FleetSource
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.jobs.connection import FleetConnection, open_connections
from fleet_provider.lifecycle.jobs.queue import list_jobs
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.wording import bulleted, counted, some
from fleet_provider.planning.jobs.cleaning import is_clearable, is_own
from fleet_provider.planning.jobs.folders import JobFolder
from fleet_provider.spec.scalars import seconds


@dataclass(frozen=True)
class OldFolder:
    path: str
    by_node: Mapping[str, JobFolder]
    """It may be one folder that these nodes share, or one on each."""

    @property
    def newest(self) -> JobFolder:
        return max(self.by_node.values(), key=lambda folder: folder.modified)

    def __str__(self) -> str:
        days = max(int(time.time()) - self.newest.modified, 0) // 86_400
        return f"{self.path} on {some(self.by_node)}, last used {counted(days, 'day')} ago"


@dataclass(frozen=True)
class Cleaning:
    folders: tuple[OldFolder, ...]
    """Those that were removed, or that a dry run would remove."""
    errors: tuple[str, ...]


async def clear_folders(
    source: FleetSource,
    fleet: str | None,
    reporter: Reporter,
    confirm: Confirm | None,
    *,
    older_than: object = "7d",
    named: bool = False,
    all_users: bool = False,
    dry_run: bool = False,
) -> Cleaning:
    """Without `named`, it spares the folders of named jobs, which hold what a rerun resumes from.

    With `all_users`, it also takes this login's folders of unnamed jobs that may be other people's.
    """
    try:
        cutoff = time.time() - seconds(older_than)
    except ValueError:
        raise FleetError(f"--older-than takes a duration such as 12h or 30d, not {older_than!r}.") from None
    records = [saved.record for saved in await source.fleets(fleet, reporter)]
    async with open_connections(records, reporter) as connections:
        listing = await list_jobs(connections)
        jobs = {found.job.submission.id: found.row for found in listing.jobs}
        nodes = {node: one for one in connections for node in one.logins if node not in listing.unseen}

        async def folders(node: str) -> Sequence[JobFolder]:
            one = nodes[node]
            return await one.jobs.folders(one.logins[node], one.record.spec.job_dir, source.person)

        listed, failures = await each(nodes, folders)
        errors = [f"{node} was left as it is. {why}" for node, why in {**listing.unseen, **failures}.items()]
        paths: dict[tuple[str, str], dict[str, JobFolder]] = defaultdict(dict)
        for node, found in listed.items():
            for folder in found:
                paths[nodes[node].record.id, folder.path][node] = folder

        def may_go(folder: JobFolder) -> bool:
            last = jobs.get(folder.job or "")
            is_meant = (named or not folder.name) and (all_users or is_own(folder, last, source.person))
            return is_meant and is_clearable(folder, last, cutoff)

        old = [OldFolder(path, on) for (_, path), on in paths.items() if all(map(may_go, on.values()))]
        if dry_run or not old:
            return Cleaning(tuple(old), tuple(errors))
        question = f"Remove {counted(len(old), 'job folder')}, with all that is in them?"
        require_consent(confirm, bulleted("These go for good:", map(str, old), question, most=len(old)))
        reporter.status(f"removing {counted(len(old), 'folder')}")
        removed, refusals = await each(range(len(old)), lambda at: _remove(old[at], nodes), at_once=16)
    errors += (f"{old[at].path} was not removed everywhere. {why}" for at, why in refusals.items())
    return Cleaning(tuple(old[at] for at in removed), tuple(errors))


async def _remove(old: OldFolder, connections: Mapping[str, FleetConnection]) -> None:
    # The nodes take turns, as they may share the folder.
    for node, folder in old.by_node.items():
        if not await connections[node].jobs.remove_folder(connections[node].logins[node], folder):
            raise FleetError(f"A job on {node} has begun to use it.")
