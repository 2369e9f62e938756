"""Joins this process's input and output to a shell or a command on a host, as `ssh` does."""

import asyncio
import concurrent.futures
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import asyncssh
from asyncssh import SSHClientProcess, SSHReader

from fleet_provider.hosts.ssh.commands import CHUNK, chunks, exit_code, started
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint

Process = SSHClientProcess[bytes]


async def attach(connections: Connections, endpoint: Endpoint, command: str | None, *, terminal: bool) -> int:
    options = {"term_type": os.environ.get("TERM") or "xterm", "term_size": _size()} if terminal else {}
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    # Cancel on these signals instead of dying, so that the terminal is restored.
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, task.cancel)
    async with started(connections, endpoint, command, **options) as process:
        is_typed = terminal and os.isatty(0)
        with _raw(process) if is_typed else nullcontext():
            escape = Escape() if is_typed else None
            threading.Thread(target=_feed, args=(loop, process, escape), daemon=True).start()
            await asyncio.gather(_relay(process.stdout, 1), _relay(process.stderr, 2))
            return await exit_code(process, endpoint)


class Escape:
    """At the start of a line, `~.` hangs up and `~~` is one `~`."""

    def __init__(self) -> None:
        self._at_start, self._held = True, False

    def filter(self, typed: bytes) -> bytes | None:
        """Returns the bytes to send, or None to hang up."""
        passed = bytearray()
        for key in typed:
            if self._held and key == ord("."):
                return None
            if self._held and key != ord("~"):
                passed += b"~"
            self._held = self._at_start and key == ord("~")
            self._at_start = key in b"\r\n"
            if not self._held:
                passed.append(key)
        return bytes(passed)


def _size() -> tuple[int, int]:
    with suppress(OSError):
        columns, rows = os.get_terminal_size(0)
        return columns or 80, rows or 24
    return 80, 24


@contextmanager
def _raw(process: Process) -> Iterator[None]:
    def resize() -> None:
        with suppress(OSError):
            process.change_terminal_size(*_size())

    loop, before = asyncio.get_running_loop(), termios.tcgetattr(0)
    loop.add_signal_handler(signal.SIGWINCH, resize)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGWINCH)
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _feed(loop: asyncio.AbstractEventLoop, process: Process, escape: Escape | None) -> None:
    """Copies stdin to the host, in a thread: a non-blocking stdin would affect the user's shell too."""

    async def send(data: bytes | None, is_last: bool) -> None:
        if data is None:
            process.channel.get_connection().abort()
        elif is_last:
            process.stdin.write_eof()
        else:
            process.stdin.write(data)
            await process.stdin.drain()

    with suppress(OSError, RuntimeError, asyncssh.Error, concurrent.futures.CancelledError):
        while True:
            typed = _read()
            data = escape.filter(typed) if escape else typed
            if process.is_closing():
                return
            asyncio.run_coroutine_threadsafe(send(data, not typed), loop).result()
            if not typed:
                return


def _read() -> bytes:
    try:
        select.select([0], [], [])
        return os.read(0, CHUNK)
    except OSError:
        return b""


async def _relay(reader: SSHReader[bytes], descriptor: int) -> None:
    async for data in chunks(reader):
        await asyncio.to_thread(_write, descriptor, data)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        select.select([], [descriptor], [])
        data = data[os.write(descriptor, data) :]
