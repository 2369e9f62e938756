"""Decides what became of a rank that no node shows, from what the journal says of its node and its fleet.

Nobody watches a detached job, so it may have ended well before its node went. It counts as lost only if the
node went without regard for its work.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from fleet_provider.model.wording import moment
from fleet_provider.planning.journal.entries import JournalEntry, machine_key
from fleet_provider.planning.journal.job_entries import JobEntry, RankEntry

# A node goes this soon after the look that precedes it. A cloud can take many minutes to end a large one.
_LONGEST_REMOVAL = timedelta(minutes=30)
_UNSEEN = "and nobody saw the job end"


def fate(job: JobEntry, rank: RankEntry, events: Sequence[JournalEntry]) -> RankEntry:
    """Returns the rank unchanged unless its node has gone. `events` are its fleet's, in order of time."""
    since = datetime.fromtimestamp(job.submitted, UTC)
    deleted = next((event for event in events if event.event in ("deleted", "gone")), None)
    own = [event for event in events if _takes_away(event, rank, since)]
    if (end := own[0] if own else deleted) is None:
        return rank
    when = f"{'before' if end.late or end.event == 'gone' else 'at'} {moment(end.time)}"
    is_destroy = deleted is not None and deleted.event == "deleted" and deleted.time == end.time
    was_running = job.last_running is not None and end.time - job.last_running < _LONGEST_REMOVAL
    time, verb = end.time, "stopped" if end.event == "stopped" else "ended"
    if not rank.machine:
        how = "was released by a destroy" if is_destroy else "left the fleet"
        is_lost, words = False, f"{how} {when}, {'and the job may go on there' if was_running else _UNSEEN}"
    elif end.detail.startswith("it now belongs to"):
        is_lost, words = False, f"left the fleet {when}: {end.detail}"
    elif end.detail == "it powered itself off":
        is_lost, words = False, f"powered itself off {when}, {_UNSEEN}"
    elif end.detail and not end.detail.startswith(("it ", "the cloud ")):
        is_lost, words = True, f"was {verb} by the cloud {when} ({end.detail})"
    elif job.reclaimed_at and job.reclaimed_at <= end.time:
        time = job.reclaimed_at if end.late or is_destroy else end.time
        is_lost, words = True, f"was taken back at {moment(time)}, as its reservation ended"
    elif end.by or is_destroy:
        how = "by a destroy" if is_destroy else f"by {end.by}"
        is_lost, words = was_running, f"was {verb} {how} {when}" + ("" if was_running else f", {_UNSEEN}")
    elif rank.may_end_itself:
        is_lost, words = False, f"{verb} {when}, perhaps because it was idle, {_UNSEEN}"
    else:
        hint = ", most likely as the cloud took this spot node back" if rank.market == "spot" else ""
        is_lost, words = True, f"was {verb} {when}{hint}"
    if not is_lost:
        return replace(rank, lost_to=words)
    return replace(rank, phase="lost", ended=max(int(time.timestamp()), rank.started or 0), lost_to=words)


def sighting(job: JobEntry, rank: RankEntry) -> JournalEntry:
    """Returns an entry that shows the rank's machine running, for a journal that lacks its start."""
    time = datetime.fromtimestamp(job.submitted, UTC)
    place = job.fleet, job.fleet_id, job.stack, job.resource
    return JournalEntry(time, time, "started", *place, node=rank.node, machine=rank.machine)


def _takes_away(event: JournalEntry, rank: RankEntry, since: datetime) -> bool:
    if not rank.machine:
        return event.event == "removed" and event.node == rank.node and event.time >= since
    if not event.machine or machine_key(event.machine) != machine_key(rank.machine):
        return False
    return event.event == "ended" or (event.event == "stopped" and event.time >= since)
