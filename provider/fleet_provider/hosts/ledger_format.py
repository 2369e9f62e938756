"""Writes and reads leases, job records and the cordon (see ledger.sh). Any login can write them."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.model.probe_result import Cordon, Lease
from fleet_provider.planning.jobs.folders import JobFolder
from fleet_provider.planning.jobs.job import UNKNOWN_RANK, Cause, Phase, Rank, Submission

_FORMAT = 1
_CLOSING = "closing-"
_JOB_ID = re.compile(r"[0-9a-f]{8}")
_LEASE = re.compile(r"1 ([0-9]{1,9}) ,((?:[0-9]{1,9},)+) ([0-9]{1,5}) ?(.*)")
_RECORD = re.compile(r"(\S+) ([^{]*) (\{.*)")
_FOLDER = re.compile(r"([0-9]{1,11}) (used|idle) (?:([0-9a-f]{8})-([0-9]{1,9}))? (/.*/([A-Za-z0-9][\w.-]*))")
_UNNAMED = re.compile(r"([0-9a-f]{8})(?:-([0-9]{1,9}))?")
_ENDED = re.compile(
    r"ended ([0-9]{1,11}) (?:exited ([0-9]{1,3})|(cancelled|stopped|abandoned))"
    r"(?: (memory|time_limit|hangup))?"
)
_STARTED = re.compile(r"started ([0-9]{1,11})(?: ((?:[0-9a-f]{2})+))?")
_SEEN = re.compile(r";seen ([0-9]{1,11})(?: btime ([0-9]{1,11}))?")
# A record is read as one line of at most 3,000 bytes, by every release.
_LONGEST_COMMAND, _LONGEST_DETAILS = 1_500, 500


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
    """Slurm's own mark only keeps the launcher off."""
    names = {line.partition(" ")[0] for line in answer.get("lease", ())} - {f"{_CLOSING}slurm"}
    return any(name.startswith(_CLOSING) for name in names)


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
        command=_shortened(printable(submission.command, _LONGEST_COMMAND)),
        rank=rank,
        size=submission.size,
        submitted=submission.submitted,
        **({"name": submission.name} if submission.name else {}),
    )


def encode_details(folder: str, gpus: Sequence[int], gpu_model: str) -> str:
    """Returns what a rank learns with its lease, in hex: older releases look for words in its line."""
    for shown in (folder, ""):
        details = _encode(folder=shown, gpus=list(gpus), gpu_model=printable(gpu_model, 64)).encode()
        if len(details) <= _LONGEST_DETAILS:
            return details.hex()
    return ""


def read_ranks(answer: Answer) -> tuple[tuple[Rank, ...], tuple[str, ...]]:
    """Returns the ranks, and the names of the records that are damaged or in a newer format."""
    read = {line.partition(" ")[0]: (line, _rank(line)) for line in answer.get("job", ())}
    ranks = {job: rank for job, (_, rank) in read.items() if rank}
    newer = {job for job, (line, _) in read.items() if _is_newer(line)}
    for line in answer.get("holder", ()):
        job, login, text = [*line.split(" ", 2), "", ""][:3]
        if job not in ranks and job not in newer and is_job_id(job) and (lease := _LEASE.fullmatch(text)):
            submission = Submission(job, printable(lease[4], 64), "(its record is lost)", 1, 0)
            ranks[job] = Rank(submission, UNKNOWN_RANK, printable(login, 64), "running")
    return tuple(ranks.values()), tuple(printable(job, 64) for job in read if job not in ranks)


def _is_newer(line: str) -> bool:
    match = _RECORD.fullmatch(line)
    return bool(match and _decode(match[3]).get("format", _FORMAT) != _FORMAT)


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
    user, login, name = (printable(str(fields.get(key, "")), 64) for key in ("user", "login", "name"))
    command = printable(str(fields.get("command", "")), _LONGEST_COMMAND)
    submission = Submission(job, user, command, fields["size"], fields["submitted"], name or None)
    rank = Rank(submission, fields["rank"], login, "starting")
    if began := _STARTED.match(events):
        rank = _with_details(replace(rank, phase="running", started=int(began[1])), began[2] or "")
    if ended := with_end(rank, events):
        return ended
    if "alive" in events:
        return rank
    seen = _SEEN.search(events)
    rank = replace(rank, phase="lost", ended=int(seen[1]) if seen else None)
    if seen and seen[2] and int(seen[2]) >= int(seen[1]):
        return replace(rank, cause="reboot", booted=int(seen[2]))
    return rank


def with_end(rank: Rank, events: str) -> Rank | None:
    """Returns None unless the events say how the rank ended."""
    if not (ended := _ENDED.search(events)):
        return None
    phase, cause = cast(Phase, ended[3] or "exited"), cast(Cause | None, ended[4])
    code = whole_number(ended[2] or "")
    return replace(rank, phase=phase, exit_code=code, ended=int(ended[1]), cause=cause, lost_to="")


def _with_details(rank: Rank, encoded: str) -> Rank:
    details = _decode(bytes.fromhex(encoded).decode(errors="replace"))
    folder, model = (
        printable(str(details.get(key, "")), _LONGEST_DETAILS) for key in ("folder", "gpu_model")
    )
    listed = details.get("gpus")
    gpus = tuple(card for card in listed if type(card) is int) if isinstance(listed, list) else ()
    return replace(rank, folder=folder, gpus=gpus, gpu_model=model)


def _shortened(text: str) -> str:
    while (excess := len(json.dumps(text, ensure_ascii=False).encode()) - _LONGEST_COMMAND) > 0:
        text = text[: -(excess // 4 + 1)]
    return text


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
