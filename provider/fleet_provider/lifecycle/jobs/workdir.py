"""Packs a job's workdir for the nodes, without `.git` and what Git ignores."""

import asyncio
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.wording import bulleted, some


@asynccontextmanager
async def packed(folder: Path | None, reporter: Reporter) -> AsyncIterator[Path | None]:
    """Yields the folder as a .tar.gz. The file has no name on disk, so not even a kill leaves it behind."""
    if folder is None:
        yield None
        return
    reporter.status("Packing the workdir")
    with tempfile.TemporaryFile() as archive:
        # Closing the file is what stops the thread after a Ctrl-C.
        for warning in await asyncio.to_thread(_pack, folder, archive):
            reporter.warn(warning)
        yield Path(f"/dev/fd/{archive.fileno()}")


def _pack(folder: Path, archive: IO[bytes]) -> list[str]:
    """Returns the warnings."""
    if not folder.is_dir():
        raise FleetError(f"The workdir {folder} is not a folder.")
    root, warnings = folder.resolve(), []
    try:
        in_repository = any((place / ".git").exists() for place in (root, *root.parents))
        paths = list(_not_ignored(root, in_repository) if in_repository else _contents(root))
        if in_repository and all(map(_is_folder, paths)) and _git(root, "check-ignore", "."):
            paths = list(_contents(root))
            names = some(path.name for path in paths if path.parent == root)
            warnings.append(
                f"Git ignores the workdir {folder} itself. It is sent because you named it, and only the "
                f".gitignore files inside it count. It holds: {names or 'nothing'}."
            )
        if all(map(_is_folder, paths)) and _has_files(root):
            raise FleetError(
                f"Git ignores every file in the workdir {folder}, so there is nothing to send. "
                "Change its .gitignore, or send the files with `pulumi-fleet cp`."
            )
        if not shutil.which("git") and any(path.name == ".gitignore" for path in paths):
            names = some(path.name for path in paths if path.parent == root)
            warnings.append(
                f"Git is not installed here, so the .gitignore files in {folder} do not count, and all of it "
                f"is sent: {names}."
            )
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
            for path in filter(_can_be_sent, paths):
                tar.add(path, str(path.relative_to(root)), recursive=False)
        archive.flush()
        if gaps := list(_gaps(root, paths)):
            warnings.append(bulleted(f"These parts of the workdir {folder} do not arrive whole:", gaps))
    except OSError as error:
        raise FleetError(f"Cannot pack the workdir {folder}: {error}") from error
    return warnings


def _contents(folder: Path) -> Iterator[Path]:
    is_repository = (folder / ".git").exists()
    if is_repository or ((folder / ".gitignore").exists() and shutil.which("git")):
        yield from _not_ignored(folder, is_repository)
        return
    for path in sorted(folder.iterdir()):
        yield path
        if _is_folder(path):
            yield from _contents(path)


def _not_ignored(folder: Path, in_repository: bool) -> Iterator[Path]:
    listing = "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    if in_repository:
        names = _git(folder, *listing)
    else:
        # With an empty repository of our own, Git reads the folder's ignore files.
        with tempfile.TemporaryDirectory() as empty:
            _git(folder, f"--git-dir={empty}", "init", "--quiet", "--bare", "--template=")
            names = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    listed = {folder / os.fsdecode(name) for name in names.split(b"\0") if name} - {folder}
    parents = {parent for path in {path.parent for path in listed} for parent in (path, *path.parents)}

    def walk(parent: Path) -> Iterator[Path]:
        for path in sorted(parent.iterdir()):
            if path.name == ".git":
                continue
            if not _is_folder(path):
                # Git does not list special files. They are kept here only to be named.
                if path in listed or not _can_be_sent(path):
                    yield path
            elif path in listed and (path / ".git").exists():
                # Git lists a submodule, or a repository inside this one, as one entry.
                yield from (path, *_contents(path))
            elif path in parents or not _has_files(path):
                yield from (path, *walk(path))

    return walk(folder)


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        said = str(error)
    else:
        if done.returncode == 0 or (done.returncode == 1 and arguments[0] == "check-ignore"):
            return done.stdout
        said = os.fsdecode(done.stderr).strip()
    # Copying everything instead could send out secrets that are ignored on purpose.
    raise FleetError(f"Cannot ask Git which files of {folder} are ignored: {said}")


def _gaps(root: Path, paths: list[Path]) -> Iterator[str]:
    sent = {root, *paths}
    for path in paths:
        name = path.relative_to(root)
        if not _can_be_sent(path):
            yield f"{name} is a socket, a pipe or a device."
        elif path.is_symlink():
            target = path.readlink()
            leaves = os.path.normpath(name.parent / target).partition("/")[0] in ("", "..")
            if leaves or Path(os.path.realpath(path)) not in sent:
                yield f"{name} is a link to {target}, which the nodes may lack."
        elif path.name == ".gitmodules":
            listed = _git(path.parent, "config", "-z", "--file=.gitmodules", "--list").split(b"\0")
            for key, _, value in (os.fsdecode(entry).partition("\n") for entry in listed):
                if (
                    key.endswith(".path")
                    and (module := path.parent / value) in sent
                    and not _has_files(module)
                ):
                    yield f"{module.relative_to(root)} is a submodule that is not checked out."


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _can_be_sent(path: Path) -> bool:
    return path.is_symlink() or path.is_file() or path.is_dir()


def _has_files(folder: Path) -> bool:
    """A folder that cannot be read may have some."""
    try:
        return any(
            not _is_folder(path) or _has_files(path) for path in folder.iterdir() if path.name != ".git"
        )
    except PermissionError:
        return True
