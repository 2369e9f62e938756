"""Prints the logs of a job as they arrive."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fleet_provider.cli.console import Progress
from fleet_provider.cli.views.jobs import note

_LONGEST_LINE = 65_536


class LogPrinter:
    """Prints one rank's log as it is. With several ranks, or as JSON, each line names its node."""

    def __init__(self, progress: Progress, *, as_json: bool) -> None:
        self.job_id: str | None = None
        self._progress, self._as_json, self._is_labelled = progress, as_json, as_json
        self._unfinished: dict[str | None, bytes] = {}

    def begin(self, job_id: str, ranks: int) -> None:
        self._progress.stop()
        self.job_id, self._is_labelled = job_id, ranks > 1 or self._as_json

    def write(self, node: str | None, data: bytes) -> None:
        if self._is_labelled:
            lines = (self._unfinished.pop(node, b"") + data).splitlines(keepends=True)
            if lines and not lines[-1].endswith((b"\n", b"\r")):
                if len(lines[-1]) < _LONGEST_LINE:
                    self._unfinished[node] = lines.pop()
                else:
                    lines[-1] += b"\n"
            data = b"".join(self._labelled(node, line) for line in lines)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def close(self) -> None:
        for node in list(self._unfinished):
            self.write(node, b"\n")

    def _labelled(self, node: str | None, line: bytes) -> bytes:
        if not self._as_json:
            return f"[{node}] ".encode() + line
        text = line.rstrip(b"\r\n").decode(errors="replace")
        return json.dumps({"node": node, "text": text}).encode() + b"\n"


@contextmanager
def log_printer(progress: Progress, *, follows: bool, as_json: bool = False) -> Iterator[LogPrinter]:
    """Yields a printer. If Ctrl-C interrupts the following of a job, it says that the job goes on."""
    printer = LogPrinter(progress, as_json=as_json)
    try:
        yield printer
    except KeyboardInterrupt:
        if follows and (name := printer.job_id):
            note(f"\nJob {name} goes on. Use `pulumi-fleet logs -f {name}` or `pulumi-fleet cancel {name}`.")
        raise
    printer.close()
