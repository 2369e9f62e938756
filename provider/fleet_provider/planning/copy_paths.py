"""Reads the arguments of `cp`: which paths are on this computer, and which on nodes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from fleet_provider.errors import FleetError

_REMOTE = re.compile(r"(?![./~])((?:\[[^\]]+\]|[^:]+)(?::[0-9]+)?):(.*)", re.DOTALL)
_FORMS = "FLEET:PATH, FLEET:NUM:PATH, NODE:PATH or JOB:PATH"
LOCAL_HINT = "If a path with a colon is on this computer, begin it with ./"


@dataclass(frozen=True)
class Remote:
    place: str
    """A fleet, a node or a job."""
    path: str


@dataclass(frozen=True)
class Upload:
    sources: tuple[str, ...]
    target: Remote


@dataclass(frozen=True)
class Download:
    sources: tuple[Remote, ...]
    target: str


def read_paths(
    sources: Sequence[str | PurePath], target: str | PurePath, exists: Callable[[str], bool]
) -> Upload | Download:
    """A path with a colon is remote, unless the other side is remote and the path `exists` here."""
    if not sources:
        raise FleetError("Give at least one source, and then the target.")
    if any(not str(path) or "\0" in str(path) for path in (*sources, target)):
        raise FleetError("A path is empty, or has a NUL character.")
    found, far = [_remote(source, exists) for source in sources], _remote(target, exists)
    if far and all(not remote or exists(str(path)) for path, remote in zip(sources, found, strict=True)):
        return Upload(tuple(map(str, sources)), _checked(far))
    if all(found) and (not far or exists(str(target))):
        return Download(tuple(_checked(remote) for remote in found if remote), str(target))
    if not (far or any(found)):
        raise FleetError(
            f"All these paths are on this computer. Write the sources or the target as {_FORMS}."
        )
    raise FleetError(
        f"Either all the sources or the target must be on this computer, and the rest on nodes. {LOCAL_HINT}"
    )


def name_in(path: str) -> str:
    """Returns the name that a source has in the target. It is empty if only its contents are copied."""
    name = path.rstrip("/").rpartition("/")[2]
    return "" if name in (".", "..") or path.rstrip("/") == "~" else name


def _remote(path: str | PurePath, exists: Callable[[str], bool]) -> Remote | None:
    if not isinstance(path, str) or not (match := _REMOTE.fullmatch(path)):
        return None
    # The slash is that of STACK/FLEET, unless a folder here has that name.
    folder, slash, _ = match[1].partition("/")
    return None if slash and exists(folder) else Remote(match[1], match[2])


def _checked(remote: Remote) -> Remote:
    place, path = remote.place, remote.path
    if re.fullmatch("[0-9]+", path) and ":" not in place:
        raise FleetError(f"Write {place}:{path}: for that node's home, or {place}:./{path} for that file.")
    if re.match("~[^/]", path):
        raise FleetError(
            f"{place}:{path}: only ~ alone means a home. Give the whole path, or begin it with ./"
        )
    return remote
