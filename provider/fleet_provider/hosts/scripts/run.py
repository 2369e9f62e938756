"""Runs one script on a host, within limits of time and size."""

import asyncio
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import asyncssh

from fleet_provider.hosts.scripts.compose import Answer, Script, parse_answer
from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.hosts.ssh.hurry import current_hurry
from fleet_provider.hosts.ssh.pool import Link

_MOST_OUTPUT = 1_000_000
# The last word tells a node's idle watcher that this session is not a person's.
_COMMAND = "sh -s pulumi-fleet-probe"


class _Dropped(Exception):
    """The connection failed, and must not be used again."""


class _Listener(asyncssh.SSHClientSession[bytes]):
    def __init__(self, mark: str) -> None:
        self.output = bytearray()
        self.stderr = b""
        self.size = 0
        self.began = asyncio.Event()
        self.ended = asyncio.Event()
        self.wants_input = asyncio.Event()
        self._reading = f"{mark} reading ".encode()
        self._signals = {
            f"{mark} begin ".encode(): [self.began],
            self._reading: [self.wants_input],
            f"{mark} end \n".encode(): [self.ended, self.wants_input],
        }

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self.size += len(data)
        if self.size > _MOST_OUTPUT:
            self.connection_lost(None)
        elif datatype == asyncssh.EXTENDED_DATA_STDERR:
            self.stderr = (self.stderr + data)[-300:]
        else:
            self.output += data
            for line, events in self._signals.items():
                if line in self.output[-len(data) - len(line) :]:
                    for event in events:
                        event.set()

    def pause_writing(self) -> None:
        if not self.ended.is_set():
            self.wants_input.clear()

    def resume_writing(self) -> None:
        # A long script alone can fill the window, before the shell has read it.
        if self._reading in self.output:
            self.wants_input.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.began.set()
        self.ended.set()
        self.wants_input.set()


async def run_script(
    connections: Connections, endpoint: Endpoint, script: Script, timeout: float, needs: str = "end"
) -> Answer:
    """Runs the script and returns its answer, which must hold the tag `needs`.

    The timeout starts once the login shell has started the script.
    """
    if script.read_only and endpoint.before_login:
        endpoint = replace(endpoint, before_login=None)
    if hurry := current_hurry() if script.read_only else None:
        # Reading the SSH config is our own delay, and not the host's.
        await connections.route(endpoint)
    # A kept connection may have died since its last use. Every script is safe to run twice.
    for _ in range(2):
        opening = connections.link(endpoint)
        async with hurry.link(opening, endpoint, timeout) if hurry else opening as link:
            try:
                listener = await _listen(link, script, connections.connect_timeout, timeout)
            except _Dropped as error:
                link.retired = True
                dropped = error
                continue
        return _answer(endpoint, script, listener, timeout, needs)
    # Log in once more: its error tells a dead host from a dead jump host, and success shows a sick host.
    async with connections.link(endpoint):
        raise HostError("script", f"{endpoint.label} accepts the login but runs no command: {dropped}.")


async def _listen(link: Link, script: Script, start_timeout: float, timeout: float) -> _Listener:
    listener = _Listener(script.mark)
    try:
        async with asyncio.timeout(start_timeout):
            channel, _ = await link.connection.create_session(lambda: listener, _COMMAND, encoding=None)
    except (OSError, asyncssh.Error) as error:
        raise _Dropped(printable(str(error)) or f"no answer in {start_timeout:g} s") from error
    try:
        with suppress(BrokenPipeError):
            channel.write(script.text)
            if script.upload:
                await _upload(channel, listener, script.upload, timeout)
            channel.write_eof()
        async with asyncio.timeout(max(start_timeout, timeout)):
            await listener.began.wait()
        async with asyncio.timeout(timeout):
            await listener.ended.wait()
    except TimeoutError:
        # sshd counts a session against the connection for as long as its process hangs.
        link.retired = True
    finally:
        channel.abort()
    if not link.is_open and "end" not in parse_answer(script.mark, bytes(listener.output)):
        raise _Dropped("the connection closed half-way")
    return listener


async def _upload(
    channel: asyncssh.SSHClientChannel[bytes], listener: _Listener, path: Path, timeout: float
) -> None:
    """Sends a file on stdin. The timeout applies to each chunk, so a large file has time to arrive."""
    with path.open("rb") as file:
        sent = 0
        # On macOS, all who open a file in /dev/fd share one position.
        while chunk := os.pread(file.fileno(), 2**18, sent):
            sent += len(chunk)
            async with asyncio.timeout(timeout):
                await listener.wants_input.wait()
            if listener.ended.is_set():
                return
            channel.write(chunk)


def _answer(endpoint: Endpoint, script: Script, listener: _Listener, timeout: float, needs: str) -> Answer:
    if listener.size > _MOST_OUTPUT:
        raise HostError("script", f"{endpoint.label} printed more than 1 MB. Make its login scripts quiet.")
    answer = parse_answer(script.mark, bytes(listener.output))
    if needs in answer and "fail" not in answer:
        return answer
    said = listener.stderr
    if "fail" in answer:
        problem = printable(answer["fail"][0])
    elif "begin" not in answer:
        problem = "the login did not run `sh`. Check the user's shell and its start-up files"
        said = said or bytes(listener.output[-300:])
    elif listener.ended.is_set():
        problem = "our script ended early"
    else:
        problem = f"our script did not finish in {timeout:g} s"
    words = printable(" ".join(said.decode(errors="replace").split()))
    raise HostError("script", f"On {endpoint.label}, {problem}." + (f" It said: {words}" if words else ""))
