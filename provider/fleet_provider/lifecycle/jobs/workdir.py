"""Packs a job's workdir for the nodes."""

import os
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path

from fleet_provider.errors import FleetError


def pack(folder: Path, scratch: Path) -> Path:
    """Archives the folder without `.git` and what Git ignores. Links stay links."""
    if not folder.is_dir():
        raise FleetError(f"The workdir {folder} is not a folder.")
    archive = scratch / "workdir.tar.gz"
    try:
        with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
            for path in _contents(folder):
                tar.add(path, str(path.relative_to(folder)), recursive=False)
    except OSError as error:
        raise FleetError(f"Cannot pack the workdir {folder}: {error}") from error
    return archive


def _contents(folder: Path) -> Iterator[Path]:
    # Git lists a submodule, or a repository inside this one, as one entry.
    for path in _known_to_git(folder) or sorted(folder.iterdir()):
        # A tracked file may have been deleted.
        if path.name != ".git" and os.path.lexists(path):
            yield path
            if path.is_dir() and not path.is_symlink():
                yield from _contents(path)


def _known_to_git(folder: Path) -> list[Path]:
    """Lists what Git does not ignore. The list is empty outside a repository, and for an ignored folder."""
    if not any((place / ".git").exists() for place in (folder.resolve(), *folder.resolve().parents)):
        return []
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        # Copying everything instead could send out secrets that are ignored on purpose.
        said = os.fsdecode(getattr(error, "stderr", b"")).strip() or error
        raise FleetError(f"Cannot ask Git which files of {folder} are ignored: {said}") from error
    paths = {folder / os.fsdecode(name) for name in listed.split(b"\0") if name}
    return sorted(paths - {folder})
