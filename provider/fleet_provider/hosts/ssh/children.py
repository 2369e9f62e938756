"""Starts programs on this computer without `fork`, which can crash a gRPC process on macOS."""

import asyncio
import os
import select
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

_POLL_SECONDS = 0.05


class Child:
    """A program in a session of its own, where it has no terminal to prompt on."""

    def __init__(self, command: Sequence[str], stdin: int | None, stdout: int | None, stderr: int) -> None:
        files = [
            (os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0)
            if given is None
            else (os.POSIX_SPAWN_DUP2, given, number)
            for number, given in enumerate((stdin, stdout, stderr))
        ]
        environment = os.environ | {"SSH_ASKPASS_REQUIRE": "never"}
        spawn = partial(
            os.posix_spawn,
            command[0],
            list(command),
            environment,
            file_actions=files,
            setsigdef=[signal.SIGPIPE],
        )
        try:
            self._pid = spawn(setsid=True)
        except NotImplementedError:
            # Some builds of Python lack `setsid`. A background group cannot read the terminal either.
            self._pid = spawn(setpgroup=0)
        self._code: int | None = None

    def poll(self, flags: int = os.WNOHANG) -> int | None:
        """Returns the exit code, or None while the program runs."""
        if self._code is None:
            try:
                pid, status = os.waitpid(self._pid, flags)
            except ChildProcessError:
                # Where SIGCHLD is ignored, the system keeps no exit code.
                pid, status = self._pid, 0
            self._code = os.waitstatus_to_exitcode(status) if pid else None
        return self._code

    async def wait(self) -> int:
        while (code := self.poll()) is None:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        return code

    def kill(self) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
            self.poll(0)


@dataclass(frozen=True)
class Finished:
    code: int | None
    stdout: str
    stderr: str


def run_to_end(command: Sequence[str], timeout: float) -> Finished:
    """Runs a program until it closes its stdout. What it leaves in the background may keep stderr open."""
    out, far_out = os.pipe()
    try:
        err, far_err = os.pipe()
    except OSError:
        _close(out, far_out)
        raise
    try:
        try:
            child = Child(command, None, far_out, far_err)
        finally:
            _close(far_out, far_err)
        try:
            stdout, stderr = _collect(out, err, time.monotonic() + timeout)
            return Finished(child.poll(0), os.fsdecode(stdout), stderr.decode(errors="replace"))
        finally:
            child.kill()
    finally:
        _close(out, err)


def _collect(out: int, err: int, deadline: float) -> tuple[bytes, bytes]:
    read, poller = {out: b"", err: b""}, select.poll()
    for pipe in read:
        poller.register(pipe, select.POLLIN)
    while (left := deadline - time.monotonic()) > 0:
        ended = False
        for pipe, _ in poller.poll(left * 1000):
            read[pipe] += (data := os.read(pipe, 65536))
            if not data:
                poller.unregister(pipe)
                ended = ended or pipe == out
        if ended:
            return read[out], read[err]
    raise TimeoutError


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
