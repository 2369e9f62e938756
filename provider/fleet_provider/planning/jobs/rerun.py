"""Decides where a named job must go, so that it finds the folder of its last run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from fleet_provider.errors import FleetError
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import counted, some
from fleet_provider.planning.jobs.folders import JobFolder
from fleet_provider.planning.jobs.job import Rank
from fleet_provider.planning.jobs.queue_row import QueueRow, recency
from fleet_provider.planning.jobs.selection import Choice, Demand
from fleet_provider.spec import Spec

# The types in fstab that several nodes can mount at once.
_SHARED_TYPES = {
    "nfs",
    "nfs4",
    "efs",
    "lustre",
    "cifs",
    "smb3",
    "ceph",
    "glusterfs",
    "beegfs",
    "gpfs",
    "wekafs",
}


@dataclass(frozen=True)
class Traces:
    """What the nodes and the journal have of one person's runs of a name."""

    name: str
    records: Sequence[FleetRecord[Spec]]
    runs: Sequence[QueueRow]
    folders: Mapping[tuple[str, int], JobFolder | None]
    """Each node that answered, by its fleet's id and its number, with the name's folder if it has that."""
    unasked: Sequence[str]
    """The names of the nodes that did not answer."""

    @property
    def last(self) -> QueueRow | None:
        return max(self.runs, key=lambda run: recency(run.job), default=None)

    def has_asked(self, record: FleetRecord[Spec]) -> bool:
        return any(fleet == record.id for fleet, _ in self.folders)


@dataclass(frozen=True)
class Home:
    """Where the folder is. `ranks` is empty if every node of `fleets` has it, new ones too."""

    job: str | None
    """The run that left it."""
    fleets: frozenset[str]
    ranks: tuple[frozenset[int], ...] = ()
    is_shared: bool = False
    """All the nodes in `ranks` have one and the same folder."""


def refuse_if_running(traces: Traces) -> None:
    running = [run.job.submission.id for run in traces.runs if run.job.is_active]
    # A node that went down leaves the folder marked as in use, so what is known of the run counts first.
    known = {run.job.submission.id for run in traces.runs}
    folders = filter(None, traces.folders.values())
    running += (folder.job or "starting" for folder in folders if folder.in_use and folder.job not in known)
    if running:
        raise FleetError(
            f"Your job {traces.name} ({running[0]}) is still running, and a second run would share its "
            f"folder. End it with `pulumi-fleet cancel {traces.name}`, or choose another name."
        )


def home_of(traces: Traces) -> Home | None:
    """Returns None if no node has the folder, as far as anyone can tell."""
    last, records = traces.last, {record.id: record for record in traces.records}
    held = {place: folder for place, folder in traces.folders.items() if folder}
    if last and (record := records.get(last.fleet_id)):
        job = last.job.submission.id
        # A node that is off or out of reach still has its disk.
        asleep = {
            rank.rank: num for rank in last.ranks if (num := _unasked_node(traces, record, rank)) is not None
        }
        if last.unreachable or any(folder.job == job for folder in held.values()) or asleep:
            return _home(traces, record, job, asleep, waits=bool(last.unreachable))
        if _storage(record) and not traces.has_asked(record):
            return _home(traces, record, job, {})
    if not held:
        return None
    (fleet, _), newest = max(held.items(), key=lambda item: item[1].modified)
    return _home(traces, records[fleet], newest.job, {})


def bound_to(home: Home, traces: Traces, demand: Demand) -> Demand:
    last = traces.last
    if last and last.unreachable:
        why = _still_running(traces.name, last)
    else:
        why = f"{traces.name} goes back to where its folder is."
    ranks = (home.ranks * len(home.ranks[0]) if home.is_shared else home.ranks)[: demand.nodes]
    return replace(demand, on=ranks, why=f"{why} --wait waits for those nodes, and --on names others.")


def warning(traces: Traces, home: Home | None, choice: Choice) -> str:
    """Says what the job will not find on the nodes that it got. It is empty if all is there."""
    name, last, record = traces.name, traces.last, choice.record
    if last and last.unreachable:
        return _still_running(name, last)
    if home is None and _storage(record) and not traces.has_asked(record):
        return ""
    if home is None and last:
        return (
            f"{name} could not go back to its folder on {some(last.nodes)}, so it starts with an empty one."
        )
    if home is None:
        unasked = some(traces.unasked)
        return (
            unasked
            and f"{name} starts with an empty folder. No answer came from {unasked}, which may have one."
        )
    strays = [
        record.name_of(free_node.node)
        for rank, free_node in enumerate(choice.free_nodes)
        if not _finds_folder(home, record, rank, free_node.node.num)
    ]
    if strays:
        had = f" That run had {counted(len(last.nodes), 'node')}: {some(last.nodes)}." if last else ""
        return f"{name} could not go back to the folder of its last run on {some(strays)}.{had}"
    if last and home.job != last.job.submission.id and not _is_newer(traces, home, last):
        return f"{name} could not go back to its folder on {some(last.nodes)}, so it has an earlier run's."
    return ""


def _still_running(name: str, last: QueueRow) -> str:
    nodes = some(rank.node for rank in last.unreachable)
    return f"The last run of {name} may still be running, as no answer came from {nodes}."


def _is_newer(traces: Traces, home: Home, last: QueueRow) -> bool:
    """The run that left the folder may be one of which no record is left."""
    times = (folder.modified for folder in traces.folders.values() if folder and folder.job == home.job)
    return max(times, default=0) > last.job.submission.submitted


def _finds_folder(home: Home, record: FleetRecord[Spec], rank: int, num: int) -> bool:
    if record.id not in home.fleets or not home.ranks:
        return record.id in home.fleets
    return num in home.ranks[0] if home.is_shared else rank < len(home.ranks) and num in home.ranks[rank]


def _home(
    traces: Traces,
    record: FleetRecord[Spec],
    job: str | None,
    asleep: Mapping[int, int],
    *,
    waits: bool = False,
) -> Home:
    """`asleep` has the node of each rank that cannot be asked. With `waits`, the job may still run there."""
    if (storage := _storage(record)) and not waits:
        return Home(job, frozenset(other.id for other in traces.records if _storage(other) == storage))
    nodes: dict[int, set[int]] = {}
    for (fleet, num), folder in traces.folders.items():
        if fleet == record.id and folder and folder.job == job:
            nodes.setdefault(min(folder.rank or 0, len(record.nodes)), set()).add(num)
    # Nodes show the same run and rank only if they share the folder, as where homes are on NFS.
    if not waits and (sharers := next((nums for nums in nodes.values() if len(nums) > 1), None)):
        return Home(job, frozenset({record.id}), (frozenset(sharers),), is_shared=True)
    nodes |= {rank: {num} for rank, num in asleep.items() if waits or rank not in nodes}
    ranks = tuple(frozenset(nodes.get(rank, ())) for rank in range(max(nodes, default=0) + 1))
    return Home(job, frozenset({record.id}), ranks)


def _unasked_node(traces: Traces, record: FleetRecord[Spec], rank: Rank) -> int | None:
    """Returns the number of the rank's node, if that is still in the fleet and did not answer."""
    node = next((node for node in record.present if record.name_of(node) == rank.node), None)
    if node is None or (record.id, node.num) in traces.folders:
        return None
    return node.num if node.status == "stopped" or not rank.lost_to else None


def _storage(record: FleetRecord[Spec]) -> tuple[tuple[str, ...], PurePosixPath] | None:
    """Returns where `job_dir` lies, if that is on a mount that all nodes share."""
    job_dir = PurePosixPath(record.spec.job_dir or "")
    for path, mount in record.spec.mounts.items():
        if job_dir.is_relative_to(path) and (mount.kind == "nfs" or mount.type in _SHARED_TYPES):
            return mount.source, job_dir.relative_to(path)
    return None
