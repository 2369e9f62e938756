"""The lines of the table, as Markdown."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

HEADING = "| Work | Compared with | Measured | Ratio | Goal | Met |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Line:
    work: str
    compared_with: str
    measured: str
    ratio: str
    goal: str
    met: bool | None
    """None for a figure that has no goal."""

    def __str__(self) -> str:
        verdict = {True: "yes", False: "**no**", None: ""}[self.met]
        cells = [self.work, self.compared_with, self.measured, self.ratio, self.goal, verdict]
        return f"| {' | '.join(cells)} |"


def ratio(work: str, compared_with: str, ours: float, theirs: float, most: float | None = None) -> Line:
    """Returns a line that compares two times, given in seconds."""
    goal, met = (f"≤ {most:g}", ours / theirs <= most) if most else ("", None)
    return Line(work, compared_with, f"{_time(ours)} : {_time(theirs)}", f"{ours / theirs:.2f}", goal, met)


def count(what: str, found: int, wanted: int) -> Line:
    """Returns a line for a count that the line above must also meet."""
    return Line(f"… {what}", "", f"{found:,}", "", f"{wanted:,}", found == wanted)


def machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
        f"{memory:.0f} GB, {platform.system()}. Python {platform.python_version()}, "
        f"Pulumi {_version('pulumi', 'version')}, "
        f"`ssh` {_version('ssh', '-V')}, `sshd` {_version('sshd', '-V')}."
    )


def _version(*command: str) -> str:
    environment = os.environ | {"PULUMI_SKIP_UPDATE_CHECK": "true"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    found = re.search(r"(?:^v?|OpenSSH_)(\d[\w.]*)", done.stdout + done.stderr)
    return found[1] if found else "of unknown version"


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.{2 if seconds < 10 else 1}f} s"
