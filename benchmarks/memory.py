"""Measures the peak memory of the processes that a command starts."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.processes import family_of

_PAUSE = 0.1


@dataclass
class Peaks:
    """Peak memory, in MB."""

    together: float = 0
    """Pages that processes share count once."""
    by_command: dict[str, float] = field(default_factory=dict)

    def of(self, word: str) -> float:
        return max(peak for command, peak in self.by_command.items() if word in command)


@contextmanager
def watch_memory() -> Iterator[Peaks]:
    """Watches the processes that this thread starts inside the block, and all their descendants."""
    peaks, done = Peaks(), threading.Event()
    children = Path(f"/proc/{os.getpid()}/task/{threading.get_native_id()}/children")
    earlier = set(children.read_text().split())

    def watch() -> None:
        while not done.wait(_PAUSE):
            started = map(int, set(children.read_text().split()) - earlier)
            _look([pid for top in started for pid in (top, *family_of(top))], peaks)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def _look(pids: list[int], peaks: Peaks) -> None:
    together = 0.0
    for process in (Path(f"/proc/{pid}") for pid in pids):
        with suppress(OSError):
            command = (process / "cmdline").read_text().replace("\0", " ")
            peak = _megabytes("VmHWM", process / "status")
            peaks.by_command[command] = max(peak, peaks.by_command.get(command, 0))
            together += _megabytes("Pss", process / "smaps_rollup")
    peaks.together = max(peaks.together, together)


def _megabytes(name: str, file: Path) -> float:
    found = re.search(rf"^{name}:\s+(\d+) kB", file.read_text(), re.MULTILINE)
    return int(found[1]) * 1024 / 1e6 if found else 0
