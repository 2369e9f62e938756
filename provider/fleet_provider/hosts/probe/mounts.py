"""Parses what the probe says of a node's mounts."""

import re
from dataclasses import replace

from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.model.probe_result import MountStatus

_KILLED = ("124", "137")


def read_mounts(answer: Answer) -> tuple[MountStatus, ...]:
    listed = (line.split(" ", 2) for line in answer.get("mount", ()))
    found = (_mount(answer, *words) for words in listed if len(words) == 3)
    return tuple(sorted(found, key=lambda mount: mount.path))


def _mount(answer: Answer, name: str, kind: str, path: str) -> MountStatus:
    found = _state(answer, name, path)
    if kind != "bucket":
        return found
    uploads = dict(line.partition(" ")[::2] for line in answer.get(f"{name}-uploads", ()))
    unsent = whole_number(uploads.get("unsent", "")) or 0
    # Its client makes up a size.
    found = replace(found, size_bytes=None, used_bytes=None, unsent_files=unsent)
    if found.state == "ok" and (failed := printable(uploads.get("failed", ""))):
        return replace(found, state="read-only", detail=f"an upload failed: {failed}")
    return found


def _state(answer: Answer, name: str, path: str) -> MountStatus:
    path, said = printable(path, 4096), " ".join(answer.get(name, ())).strip()
    if f"{name}.missing" in answer:
        return MountStatus(path, "missing", detail=printable(answer[f"{name}.missing"][0].strip()))
    if f"{name}.detached" in answer:
        return MountStatus(path, "stale", detail="its disk is no longer attached")
    code = "".join(answer.get(f"{name}.exit", ()))
    if not code or code in _KILLED:
        return MountStatus(path, "hung")
    if not (match := re.search(r"blocks ([0-9]{1,9}) ([0-9]{1,20}) ([0-9]{1,20})", said)):
        return MountStatus(path, "stale", detail=printable(said.rpartition(": ")[2]))
    found = MountStatus(path, "read-only" if f"{name}.read-only" in answer else "ok")
    block, blocks, free = map(int, match.groups())
    return replace(found, size_bytes=block * blocks, used_bytes=block * max(blocks - free, 0))
