"""A guest's disks and mounts, kept as the files that the stand-ins read.

A mount is a link, in place of the folder under the guest's root, and a line in its /proc/self/mountinfo.
"""

import re
import subprocess
from pathlib import Path
from typing import Literal

from fleet_sandbox.guests.block_devices import BlockDevice
from fleet_sandbox.guests.shell import Shell

MountFault = Literal["hung", "lost", "stale", "read-only"]


class Storage:
    def __init__(self, directory: Path, shell: Shell, local_ssds: tuple[int, ...], is_google: bool) -> None:
        self._directory, self._root, self._shell = directory, directory / "root", shell
        self._table = self._root / "proc/self/mountinfo"
        self._volume_prefix = "google-" if is_google else "nvme-Amazon_Elastic_Block_Store_"
        self._disks: dict[str, BlockDevice] = {}
        self.local_ssds = [BlockDevice(directory / f"ssd{n}", size) for n, size in enumerate(local_ssds)]
        prefix = "google-local-nvme-ssd-" if is_google else "nvme-Amazon_EC2_NVMe_Instance_Storage_AWS"
        for number, device in enumerate(self.local_ssds):
            self._link(f"{prefix}{number}").symlink_to(device.directory)

    def attach(self, serial: str, device: BlockDevice) -> None:
        self.detach(serial)
        self._disks[serial] = device
        device.on_resize = self._announce_resize
        self._link(self._volume_prefix + serial).symlink_to(device.directory)

    def detach(self, serial: str) -> None:
        if device := self._disks.pop(serial, None):
            device.on_resize = None
            (self._root / "dev/disk/by-id" / (self._volume_prefix + serial)).unlink(missing_ok=True)

    def is_disk_mounted(self, serial: str) -> bool:
        device = self._disks.get(serial)
        return device is not None and any(
            point.resolve() == device.data.resolve() for point in self._points()
        )

    def folder(self, path: str) -> Path:
        """Where the guest has this path, on this machine."""
        return self._root / path.lstrip("/")

    def is_mounted(self, path: str) -> bool:
        return self._point(path) in self._points()

    def share(self, source: str) -> Path:
        """The files of `host:/export`, `s3:bucket` or `gcs:bucket`, which all guests see alike."""
        folder = self._directory.parent / "shares" / re.sub(r"[^A-Za-z0-9.-]", "_", source)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def refuse_share(self, source: str, words: str | None) -> None:
        """Makes this guest's mounts of it fail with these words, until they are None."""
        file = self._directory / f"refused-{self.share(source).name}"
        if words is None:
            file.unlink(missing_ok=True)
        else:
            file.write_text(f"{words}\n")

    def add_fault(self, kind: MountFault, path: str) -> None:
        """The fault lasts until the path is mounted anew, or `clear_faults`."""
        if not self.is_mounted(path):
            raise ValueError(f"Nothing is mounted on {path}.")
        point = self._point(path)
        if kind == "lost":
            self._unmount(point)
        elif kind == "read-only":
            lines = self._table.read_text().splitlines()
            index = self._points().index(point)
            lines[index] = f"{lines[index].rpartition(' ')[0]} ro"
            self._table.write_text("".join(f"{line}\n" for line in lines))
        else:
            with (self._directory / "mount-faults").open("a") as file:
                file.write(f"{kind} {point}\n")

    def clear_faults(self) -> None:
        """Hung and stale mounts answer again."""
        (self._directory / "mount-faults").unlink(missing_ok=True)

    def unmount_all(self) -> None:
        if (listing := self._directory / "mount-points").exists():
            for point in listing.read_text().splitlines():
                _uncover(Path(point))
            listing.unlink()
        self._table.unlink(missing_ok=True)
        self.clear_faults()

    def erase_local_ssds(self) -> None:
        for device in self.local_ssds:
            if device.directory.exists():
                device.erase()
        if (array := self._root / "dev/md/pulumi-fleet").exists():
            BlockDevice(array, 0).delete()

    def _unmount(self, point: Path) -> None:
        lines = zip(self._table.read_text().splitlines(), self._points(), strict=True)
        self._table.write_text("".join(f"{line}\n" for line, each in lines if each != point))
        _uncover(point)

    def _point(self, path: str) -> Path:
        return self.folder(path).parent.resolve() / self.folder(path).name

    def _points(self) -> list[Path]:
        lines = self._table.read_text().splitlines() if self._table.exists() else []
        fields = (line.split(" ")[4] for line in lines)
        return [Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), each)) for each in fields]

    def _link(self, name: str) -> Path:
        folder = self._root / "dev/disk/by-id"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name

    def _announce_resize(self) -> None:
        """Runs what udev would."""
        for rules in self._root.glob("etc/udev/rules.d/*.rules") if self._shell.powered else ():
            for command in re.findall(r'ENV\{RESIZE\}=="1".*RUN\+="([^"]*)"', rules.read_text()):
                self._shell.start(["/bin/sh", "-c", command], "root", *[subprocess.DEVNULL] * 3).wait()


def _uncover(point: Path) -> None:
    if point.is_symlink():
        point.unlink()
        point.mkdir()
