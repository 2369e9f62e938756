"""Writes and reads leases, job records and the cordon (see ledger.sh). Any login can write them."""

import json
import re
from typing import Any, cast

from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.model.probe_result import Cordon, Lease
from fleet_provider.planning.jobs.folders import JobFolder
from fleet_provider.planning.jobs.job import Phase, Rank, Submission

_FORMAT = 1
_CLOSING = "closing-"
_JOB_ID = re.compile(r"[0-9a-f]{8}")
_LEASE = re.compile(r"1 ([0-9]{1,9}) ,((?:[0-9]{1,9},)+) ([0-9]{1,5}) ?(.*)")
_RECORD = re.compile(r"(\S+) ([^{]*) (\{.*)")
_FOLDER = re.compile(r"([0-9]{1,11}) (used|idle) (?:([0-9a-f]{8})-([0-9]{1,9}))? (/.*/([A-Za-z0-9][\w.-]*))")
_UNNAMED = re.compile(r"([0-9a-f]{8})(?:-([0-9]{1,9}))?")
_ENDED = re.compile(r"ended ([0-9]{1,11}) (?:exited ([0-9]{1,3})|(cancelled|stopped|abandoned))")


def is_job_id(text: str) -> bool:
    return bool(_JOB_ID.fullmatch(text))


def checked_job_id(job: str) -> str:
    """Returns the id if it is safe as the name of a file on the host."""
    if not is_job_id(job):
        raise HostError("format", f"{printable(job, 70)!r} is not the id of a job.")
    return job


def read_leases(answer: Answer) -> tuple[Lease, ...]:
    """Returns the leases. A lease that we cannot read, such as a newer one, holds the whole node."""
    leases = []
    for line in answer.get("lease", ()):
        if line.startswith(_CLOSING):
            continue
        name, _, text = line.partition(" ")
        match = _LEASE.fullmatch(text)
        held = (_blocks(match), int(match[1]), printable(match[4], 64)) if match else ((), 1, "")
        leases.append(Lease(printable(name, 64), *held, starting=name in answer.get("starting", ())))
    return tuple(leases)


def is_closing(answer: Answer) -> bool:
    return any(line.startswith(_CLOSING) for line in answer.get("lease", ()))


def read_grant(text: str) -> tuple[tuple[int, ...], int] | None:
    """Returns the blocks and the port of a lease, or None if it cannot be read."""
    match = _LEASE.fullmatch(text)
    return (_blocks(match), int(match[3])) if match else None


def encode_cordon(cordon: Cordon) -> str:
    return _encode(by=printable(cordon.by, 64), reason=printable(cordon.reason, 200))


def read_cordon(answer: Answer) -> Cordon | None:
    """Returns the cordon if its file exists, even if the file is damaged."""
    if "cordon" not in answer:
        return None
    fields = _decode(answer["cordon"][0])
    return Cordon(*(printable(str(fields.get(name, ""))) for name in ("by", "reason")))


def encode_record(submission: Submission, rank: int, login: str) -> str:
    return _encode(
        user=printable(submission.user, 64),
        login=printable(login, 64),
        command=printable(submission.command, 300),
        rank=rank,
        size=submission.size,
        submitted=submission.submitted,
        **({"name": submission.name} if submission.name else {}),
    )


def read_ranks(answer: Answer) -> tuple[tuple[Rank, ...], tuple[str, ...]]:
    """Returns the ranks, and the names of the records that are damaged or in a newer format."""
    read = [(line, _rank(line)) for line in answer.get("job", ())]
    unreadable = tuple(printable(line.partition(" ")[0], 64) for line, rank in read if rank is None)
    return tuple(rank for _, rank in read if rank), unreadable


def read_folders(answer: Answer) -> tuple[JobFolder, ...]:
    folders = []
    for match in filter(None, map(_FOLDER.fullmatch, answer.get("folder", ()))):
        modified, use, job, rank, path, name = match.groups()
        if unnamed := _UNNAMED.fullmatch(name):
            name, (job, rank) = None, unnamed.groups()
        folders.append(JobFolder(path, name, job, whole_number(rank or ""), int(modified), use == "used"))
    return tuple(folders)


def _rank(line: str) -> Rank | None:
    if not (match := _RECORD.fullmatch(line)) or not is_job_id(match[1]):
        return None
    job, events, fields = match[1], match[2], _decode(match[3])
    numbers = [fields.get(name) for name in ("rank", "size", "submitted")]
    if fields.get("format") != _FORMAT or not all(
        type(number) is int and 0 <= number < 2**37 for number in numbers
    ):
        return None
    user, login, command = (printable(str(fields.get(name, ""))) for name in ("user", "login", "command"))
    name = printable(str(fields.get("name") or ""), 64) or None
    submission = Submission(job, user, command, fields["size"], fields["submitted"], name)
    began = re.match(r"started ([0-9]{1,11})", events)
    started = int(began[1]) if began else None
    if ended := _ENDED.search(events):
        phase, code = cast(Phase, ended[3] or "exited"), whole_number(ended[2] or "")
        return Rank(submission, fields["rank"], login, phase, code, started, int(ended[1]))
    alive: Phase = "running" if started else "starting"
    return Rank(submission, fields["rank"], login, alive if "alive" in events else "lost", None, started)


def _blocks(lease: re.Match[str]) -> tuple[int, ...]:
    return tuple(map(int, lease[2].split(",")[:-1]))


def _encode(**fields: object) -> str:
    return json.dumps({"format": _FORMAT, **fields}, separators=(",", ":"), ensure_ascii=False)


def _decode(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
