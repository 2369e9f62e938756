"""One command or shell on a guest, from the SSH channel to the local process and back."""

import asyncio
import os
import re
import subprocess
import termios
from contextlib import ExitStack, suppress
from pathlib import Path

import asyncssh

from fleet_sandbox.faults import Call, Fault, Faults
from fleet_sandbox.guests.pipes import chunks, write_all
from fleet_sandbox.guests.shell import Shell

Channel = asyncssh.SSHServerProcess[bytes]

_READ_ONLY = "# read-only"
_SHELL_READING_A_SCRIPT = re.compile(r"\b(ba|da)?sh( -s\b.*)?['\"]?$")
# The first terminal that a new session opens becomes its controlling one.
_ATTACH_TERMINAL = 'exec "$@" <>"$0" >&0 2>&0'


async def serve_session(channel: Channel, host: str, shell: Shell, faults: Faults) -> None:
    with suppress(OSError, asyncssh.Error):
        head = await _first_input(channel)
        call = _describe(channel, host, head)
        fault = await asyncio.to_thread(faults.on_call, call)
        status = 0
        try:
            if fault is None or fault.effect in ("error-after", "lose-reply"):
                status = await _run(channel, shell, head, muted=fault is not None)
        finally:
            await asyncio.to_thread(faults.notify, call, "after")
        _finish(channel, status, fault)
    channel.close()


async def _first_input(channel: Channel) -> bytes:
    """The label may be on stdin, but a client may also never send any: only a bare shell must."""
    if channel.term_type:
        return b""
    reads_script = channel.command is None or _SHELL_READING_A_SCRIPT.search(channel.command)
    with suppress(TimeoutError, asyncssh.SignalReceived):
        async with asyncio.timeout(5 if reads_script else 0.2):
            return await channel.stdin.read(65536)
    return b""


def _describe(channel: Channel, host: str, head: bytes) -> Call:
    command = channel.command or ""
    first_line = head.partition(b"\n")[0].decode(errors="replace")
    read_only = _READ_ONLY in first_line or _READ_ONLY in command.partition("\n")[0]
    # Secrets travel on stdin, so the log keeps nothing of it but an opening comment.
    parameters = {"command": command, "comment": first_line if first_line.startswith("#") else ""}
    return Call("ssh", "exec", not read_only, host=host, parameters=parameters)


def _finish(channel: Channel, status: int, fault: Fault | None) -> None:
    if fault is None:
        channel.exit(status if status >= 0 else 128 - status)
    elif fault.effect == "lose-reply":
        channel.get_extra_info("connection").abort()
    else:
        reason = "Permission denied" if fault.effect == "deny" else "Input/output error"
        channel.stderr.write(f"{fault.message or reason}\n".encode())
        channel.exit(int(fault.code) if fault.code and fault.code.isdecimal() else 1)


async def _run(channel: Channel, shell: Shell, head: bytes, muted: bool) -> int:
    if not shell.powered:
        raise ConnectionError("The guest was stopped while the call was on its way.")
    start = _start_on_terminal if channel.term_type else _start_on_pipes
    command = ["/bin/sh"] if channel.command is None else ["/bin/sh", "-c", channel.command]
    process, stdin, outputs = start(channel, shell, shell.after_profile(command))
    feeding = asyncio.create_task(_feed(channel, head, stdin))
    feeding.add_done_callback(lambda _: os.close(stdin))
    listing = asyncio.create_task(_list_session(channel, shell.sessions / str(process.pid)))
    try:
        targets = (None, None) if muted else (channel.stdout, channel.stderr)
        await asyncio.gather(*map(_relay, outputs, targets))
        return await asyncio.to_thread(process.wait)
    finally:
        feeding.cancel()
        listing.cancel()


async def _list_session(channel: Channel, entry: Path) -> None:
    """For the `ps` stand-in. A command that outlives its client is no session."""
    login = f"{channel.get_extra_info('username')}@{'pts/0' if channel.term_type else 'notty'}"
    with suppress(OSError), ExitStack() as stack:
        stack.callback(entry.unlink, missing_ok=True)
        line = f"{login} {' '.join((channel.command or '-sh').split())}\n"
        entry.write_text(line, errors="replace")  # noqa: ASYNC240 (a thread could write after the unlink)
        await channel.wait_closed()


_Started = tuple[subprocess.Popen[bytes], int, list[int]]


def _start_on_pipes(channel: Channel, shell: Shell, command: list[str]) -> _Started:
    (its_in, stdin), (stdout, its_out), (stderr, its_err) = os.pipe(), os.pipe(), os.pipe()
    try:
        process = shell.start(command, channel.get_extra_info("username"), its_in, its_out, its_err)
    finally:
        for descriptor in (its_in, its_out, its_err):
            os.close(descriptor)
    return process, stdin, [stdout, stderr]


def _start_on_terminal(channel: Channel, shell: Shell, command: list[str]) -> _Started:
    ours, its = os.openpty()
    try:
        columns, rows, *_ = channel.term_size
        termios.tcsetwinsize(ours, (rows, columns))
        attached = ["/bin/sh", "-c", _ATTACH_TERMINAL, os.ttyname(its), *command]
        user = channel.get_extra_info("username")
        process = shell.start(attached, user, its, its, its, TERM=channel.term_type or "")
    finally:
        os.close(its)
    return process, os.dup(ours), [ours]


async def _feed(channel: Channel, head: bytes, stdin: int) -> None:
    with suppress(OSError, asyncssh.Error):
        await write_all(stdin, head)
        while not channel.stdin.at_eof():
            try:
                await write_all(stdin, await channel.stdin.read(65536))
            except asyncssh.TerminalSizeChanged as size:
                termios.tcsetwinsize(stdin, (size.height, size.width))
            except (asyncssh.SignalReceived, asyncssh.BreakReceived):
                continue


async def _relay(source: int, target: asyncssh.SSHWriter[bytes] | None) -> None:
    """As under sshd, a command outlives its client until it next writes."""
    try:
        with suppress(OSError, asyncssh.Error):
            async for data in chunks(source):
                if target is not None:
                    target.write(data)
                    await target.drain()
    finally:
        os.close(source)
