"""Starts programs on this computer without `fork`, which can crash a gRPC process on macOS."""

import asyncio
import os
import select
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

_POLL_SECONDS = 0.05
# Waits for its input to end, and then kills the process group in its argument.
_WATCHER = ("/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"')


class Child:
    """A program that has no terminal to prompt on. It ends with this process, even if that is killed."""

    def __init__(
        self,
        command: Sequence[str],
        stdin: int | None,
        stdout: int | None,
        stderr: int,
        env: Mapping[str, str] = {},
    ) -> None:
        self._pid = _spawn(command, stdin, stdout, stderr, env=env)
        self._code: int | None = None
        try:
            self._watcher = _spawn([*_WATCHER, str(self._pid)], _open_until_exit(), None, None)
        except OSError:
            _kill(self._pid)
            raise

    def poll(self, flags: int = os.WNOHANG) -> int | None:
        """Returns the exit code, or None while the program runs."""
        if self._code is None and (code := _exit_code(self._pid, flags)) is not None:
            self._code = code
            _kill(self._watcher)
        return self._code

    async def wait(self) -> int:
        while (code := self.poll()) is None:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        return code

    def kill(self) -> None:
        if self.poll() is None:
            self._code = _kill(self._pid)
            _kill(self._watcher)


def _spawn(command: Sequence[str], *files: int | None, env: Mapping[str, str] = {}) -> int:
    """Starts a program in a session of its own. `files` are its stdin, stdout and stderr."""
    actions = [
        (os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0)
        if given is None
        else (os.POSIX_SPAWN_DUP2, given, number)
        for number, given in enumerate(files)
    ]
    environment = {**os.environ, **env, "SSH_ASKPASS_REQUIRE": "never"}
    spawn = partial(
        os.posix_spawn,
        command[0],
        list(command),
        environment,
        file_actions=actions,
        setsigdef=[signal.SIGPIPE],
    )
    try:
        return spawn(setsid=True)
    except NotImplementedError:
        # Some builds of Python lack `setsid`. A background group cannot read the terminal either.
        return spawn(setpgroup=0)


@cache
def _open_until_exit() -> int:
    """Returns the reading end of a pipe that nothing writes to. It ends when this process does."""
    return os.pipe()[0]


def _exit_code(pid: int, flags: int) -> int | None:
    try:
        ended, status = os.waitpid(pid, flags)
    except ChildProcessError:
        # Where SIGCHLD is ignored, the system keeps no exit code.
        return 0
    return os.waitstatus_to_exitcode(status) if ended else None


def _kill(pid: int) -> int | None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    return _exit_code(pid, 0)


@dataclass(frozen=True)
class Finished:
    code: int | None
    stdout: str
    stderr: str


def run_to_end(command: Sequence[str], timeout: float, env: Mapping[str, str] = {}) -> Finished:
    """Runs a program until it closes its stdout. What it leaves in the background may keep stderr open."""
    out, far_out = os.pipe()
    try:
        err, far_err = os.pipe()
    except OSError:
        _close(out, far_out)
        raise
    try:
        try:
            child = Child(command, None, far_out, far_err, env)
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
