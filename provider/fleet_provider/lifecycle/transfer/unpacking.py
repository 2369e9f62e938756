"""Unpacks a host's tar archive, and trusts nothing in it.

Every entry is made anew, directly in a folder that an earlier entry made. So no name, link or hard link
can lead a write out of the root, even where the file system takes two names for the same.
"""

# A `Path` would drop the `.` parts that are checked here, and is slow for many files.
# ruff: noqa: PTH101, PTH102, PTH115, PTH211

import os
import stat
import tarfile
from pathlib import Path
from typing import Any

from fleet_provider.errors import FleetError
from fleet_provider.hosts.scripts.text import printable
from fleet_provider.lifecycle.transfer.inbox import Inbox, Reading
from fleet_provider.lifecycle.transfer.tally import NO_FACTS, Tally
from fleet_provider.lifecycle.transfer.tar_format import BLOCK, Header, padding, read_extension, read_header

_EXTENSIONS = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE)
_SPECIAL = (tarfile.CHRTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE)
_LONGEST_EXTENSION = 65536
_END = bytes(BLOCK)


class Unpacker:
    """Makes the file or the folder `root`, which messages call `shown`. Bad input raises ValueError."""

    def __init__(self, inbox: Inbox, root: Path, shown: str, tally: Tally) -> None:
        self._inbox, self._root, self._shown, self._tally = inbox, os.fsencode(root), shown, tally
        self._folders: dict[bytes, Header] = {}

    def unpack(self, *, is_folder: bool) -> Reading[None]:
        name = b"."
        try:
            while entry := (yield from self._next_header()):
                name = entry.name.rstrip(b"/") if is_folder else b"."
                if name != b"." and not self._is_inside(name):
                    raise ValueError(f"{_shown(name)!r} is outside what was asked for")
                if name == b"." and entry.kind != (tarfile.DIRTYPE if is_folder else tarfile.REGTYPE):
                    raise ValueError("it is of another kind than it said")
                if entry.kind == tarfile.REGTYPE:
                    yield from self._write(name, entry)
                else:
                    self._make(name, entry)
            # A folder's own mode could keep us from writing in it, and each write changes its time.
            for name, entry in reversed(self._folders.items()):
                self._set_facts(self._path(name), entry)
        except OSError as error:
            raise FleetError(f"Cannot write {self._label(name)} here: {error.strerror}.") from None

    def _next_header(self) -> Reading[Header | None]:
        replaced: dict[str, Any] = {}
        while (block := (yield from self._inbox.exactly(BLOCK))) != _END:
            entry = read_header(block)
            if entry.kind not in _EXTENSIONS:
                return entry._replace(**replaced) if replaced else entry
            if not 0 <= entry.size <= _LONGEST_EXTENSION:
                raise ValueError("a name is too long")
            data = yield from self._inbox.exactly(entry.size + padding(entry.size))
            replaced |= read_extension(entry.kind, data[: entry.size])
        return None

    def _write(self, name: bytes, entry: Header) -> Reading[None]:
        file = os.open(self._path(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            self._tally.begin_file(self._label(name), left := entry.size)
            while left > 0:
                data = yield from self._inbox.up_to(left)
                left -= len(data)
                self._tally.bytes += len(data)
                while data:
                    data = data[os.write(file, data) :]
            self._set_facts(file, entry)
        finally:
            os.close(file)
        yield from self._inbox.exactly(padding(entry.size))

    def _make(self, name: bytes, entry: Header) -> None:
        path = self._path(name)
        if entry.kind == tarfile.DIRTYPE:
            os.mkdir(path, 0o700)
            self._folders[name] = entry
        elif entry.kind == tarfile.SYMTYPE:
            os.symlink(entry.link, path)
            os.utime(path, (entry.time, entry.time), follow_symlinks=False)
            self._tally.files += 1
        elif entry.kind == tarfile.LNKTYPE:
            if not self._is_inside(entry.link):
                raise ValueError(f"{_shown(name)!r} is a hard link to something else")
            self._link(self._path(entry.link), path)
        elif entry.kind in _SPECIAL:
            self._tally.warn(f"{self._label(name)} is left out: it is a pipe or a device.")
        else:
            raise ValueError(f"{_shown(name)!r} is of an unknown kind")

    def _link(self, first: bytes, path: bytes) -> None:
        # Some systems would follow a symbolic link here, so that is made again instead.
        if stat.S_ISLNK(os.lstat(first).st_mode):
            os.symlink(os.readlink(first), path)
        else:
            os.link(first, path)
        self._tally.files += 1

    def _set_facts(self, file: int | bytes, entry: Header) -> None:
        """Sets the time, and the mode without set-user-id and the like."""
        try:
            os.utime(file, (entry.time, entry.time))
            os.chmod(file, entry.mode & 0o777)
        except OSError:
            self._tally.warn(NO_FACTS)

    def _is_inside(self, name: bytes) -> bool:
        parent, _, last = name.rpartition(b"/")
        return parent in self._folders and last not in (b"", b".", b"..")

    def _path(self, name: bytes) -> bytes:
        return self._root + name[1:]

    def _label(self, name: bytes) -> str:
        return self._shown + _shown(name[1:])


def _shown(name: bytes) -> str:
    return printable(os.fsdecode(name))
