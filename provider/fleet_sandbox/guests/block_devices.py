"""A simulated disk: a folder that outlives the guests that it is attached to."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Self


class BlockDevice:
    """The stand-ins for blkid, mkfs, mount and resize2fs read and write the files in `directory`."""

    def __init__(self, directory: Path, size_gb: int) -> None:
        self.directory = directory
        self.data = directory / "data"
        """What a guest sees where it has mounted the device."""
        self.on_resize: Callable[[], None] | None = None
        self.data.mkdir(parents=True, exist_ok=True)
        self._write("size", size_gb)

    @property
    def size_gb(self) -> int:
        return int(self._read("size"))

    @property
    def signature(self) -> str:
        """What blkid finds on it, such as `ext4`. Empty if it is blank."""
        return self._read("signature")

    @property
    def file_system_gb(self) -> int:
        """It follows `size_gb` only once a guest has grown the file system."""
        return int(self._read("file-system-size") or 0)

    @property
    def times_formatted(self) -> int:
        return len(self._read("formats").splitlines())

    @property
    def times_data_was_formatted(self) -> int:
        return self._read("formats").splitlines().count("data")

    @property
    def holds_data(self) -> bool:
        # A link there stands for another mount.
        return any(path.is_file() and not path.is_symlink() for path in self.data.rglob("*"))

    def format(self, signature: str = "ext4") -> None:
        """Prepares it outside any guest. `gpt` is a partition table, and `unreadable` fails every read."""
        self._write("signature", signature)
        self._write("file-system-size", self.size_gb)

    def resize(self, size_gb: int) -> None:
        """A running guest that has the device learns of it, as by the kernel's event."""
        if size_gb < self.size_gb:
            raise ValueError(f"A disk of {self.size_gb} GB cannot shrink to {size_gb}.")
        self._write("size", size_gb)
        if self.on_resize:
            self.on_resize()

    def copy(self, directory: Path, size_gb: int | None = None) -> Self:
        """Returns a snapshot, or a disk made from one. The file system keeps its size."""
        shutil.copytree(self.directory, directory, symlinks=True, dirs_exist_ok=True)
        (directory / "formats").unlink(missing_ok=True)
        return type(self)(directory, size_gb or self.size_gb)

    def erase(self) -> None:
        shutil.rmtree(self.data)
        self.data.mkdir()
        for name in ("signature", "file-system-size"):
            (self.directory / name).unlink(missing_ok=True)

    def delete(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def _read(self, name: str) -> str:
        file = self.directory / name
        return file.read_text().strip() if file.exists() else ""

    def _write(self, name: str, value: object) -> None:
        # A stand-in may be reading the file right now.
        draft = self.directory / f"{name}.new"
        draft.write_text(f"{value}\n")
        draft.replace(self.directory / name)
