"""Running a person's command on a host. Unlike our own scripts, it is never run twice."""

import asyncio
import re
import shlex
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncssh
from asyncssh import SSHClientProcess, SSHReader

from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError

CHUNK = 65536
# On one line, which every login shell can quote. It finds the file as `locate` in common.sh does.
_WITH_ENV = (
    "f=/var/tmp/pulumi-fleet-; [ -d /var/lib/pulumi-fleet ] && f=/var/lib/pulumi-fleet/; "
    '[ -n "$PULUMI_FLEET_HOST_DIR" ] && f=$PULUMI_FLEET_HOST_DIR/; f=${f}user-$(id -u); '
    'set -- "${SHELL:-sh}" "$@"; '
    '[ -h "$f" ] || [ -h "$f/env" ] || { [ -O "$f" ] && [ -O "$f/env" ] && . "$f/env"; }; exec "$@"'
)
_LINE_END = re.compile(rb"\r*\n|\r(?=[^\r\n])")
_SIGNALS = {"HUP": 1, "INT": 2, "QUIT": 3, "ILL": 4, "ABRT": 6, "FPE": 8, "KILL": 9, "SEGV": 11, "PIPE": 13}
_SIGNALS |= {"ALRM": 14, "TERM": 15}


def command_line(words: Sequence[str], *, with_env: bool) -> str | None:
    """One word is a line for the shell. Several are a program and its arguments. None is a login shell."""
    line = words[0] if len(words) == 1 else shlex.join(words) or None
    if not with_env:
        return line
    return "exec " + shlex.join(["sh", "-c", _WITH_ENV, "sh", *(["-l"] if line is None else ["-c", line])])


@asynccontextmanager
async def started(
    connections: Connections, endpoint: Endpoint, command: str | None, **terminal: Any
) -> AsyncIterator[SSHClientProcess[bytes]]:
    """A command that still runs when the block ends is sent SIGTERM."""
    line = None if command is None else command.encode(errors="surrogateescape")
    async with connections.link(endpoint) as link:
        try:
            async with asyncio.timeout(connections.connect_timeout):
                process = await link.connection.create_process(line, encoding=None, **terminal)
        except (OSError, asyncssh.Error) as error:
            cause = printable(str(error)) or f"no answer in {connections.connect_timeout:g} s"
            raise HostError(
                "script", f"{endpoint.label} accepts the login but runs no command: {cause}."
            ) from None
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    process.terminate()
            process.close()


async def exit_code(process: SSHClientProcess[bytes], endpoint: Endpoint) -> int:
    """As a shell gives it: 128 and the number, for a signal."""
    await process.wait_closed()
    if process.exit_signal:
        return 128 + _SIGNALS.get(process.exit_signal[0], 127)
    if process.exit_status is None:
        raise HostError("unreachable", f"The connection to {endpoint.label} ended before the command did.")
    return process.exit_status


async def chunks(reader: SSHReader[bytes]) -> AsyncIterator[bytes]:
    """A lost connection only ends them; `exit_code` reports it."""
    while True:
        try:
            data = await reader.read(CHUNK)
        except (OSError, asyncssh.Error):
            return
        if not data:
            return
        yield data


async def run_command(
    connections: Connections,
    endpoint: Endpoint,
    command: str | None,
    receive: Callable[[bool, bytes], None],
    limit: float | None,
) -> int:
    """With no input. `receive` learns whether the bytes are from stderr."""

    async def relay(is_error: bool, reader: SSHReader[bytes]) -> None:
        async for data in chunks(reader):
            receive(is_error, data)

    async with started(connections, endpoint, command, stdin=asyncssh.DEVNULL) as process:
        try:
            async with asyncio.timeout(limit):
                await asyncio.gather(relay(False, process.stdout), relay(True, process.stderr))
                return await exit_code(process, endpoint)
        except TimeoutError:
            raise HostError("script", f"It did not end in {limit:g} s, and was sent SIGTERM.") from None


def split_lines(data: bytes) -> tuple[list[bytes], bytes]:
    """The whole lines, and the rest. A carriage return ends a line too, and so does great length."""
    *lines, rest = _LINE_END.split(data)
    return ([*lines, rest], b"") if len(rest) >= 16 * CHUNK else (lines, rest)
