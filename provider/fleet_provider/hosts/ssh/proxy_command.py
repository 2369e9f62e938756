"""Runs a ProxyCommand. asyncssh would run it without a shell, and read its stderr as SSH traffic."""

import asyncio
import os
import signal
import socket
import tempfile
from contextlib import suppress

from asyncssh import SSHClientConnection

from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.endpoint import HostError

_CANNOT_RUN = (126, 127)
_EXIT_SECONDS = 1


class Proxies:
    """The running proxy commands. Each is stopped when its connection closes."""

    def __init__(self) -> None:
        self._watchers: set[asyncio.Task[None]] = set()

    def watch(self, proxy: "Proxy", connection: SSHClientConnection) -> None:
        watcher = asyncio.create_task(proxy.serve(connection))
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)

    async def wait_ended(self) -> None:
        await asyncio.gather(*self._watchers)


class Proxy:
    def __init__(self, command: str) -> None:
        self._command = command
        self._process: asyncio.subprocess.Process | None = None
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.socket, self._far_end = socket.socketpair()

    async def start(self) -> None:
        # In a session of its own, the command has no terminal to prompt on.
        with self._far_end:
            end = self._far_end.fileno()
            self._process = await asyncio.create_subprocess_shell(
                self._command, stdin=end, stdout=end, stderr=self._stderr, start_new_session=True
            )

    async def serve(self, connection: SSHClientConnection) -> None:
        self._stderr.close()
        try:
            await connection.wait_closed()
        finally:
            await self.stop()

    async def explain(self, error: HostError) -> HostError:
        """Adds the command's stderr to the error of a connection through it."""
        if error.kind != "unreachable" or self._process is None:
            return error
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_SECONDS)
        said = printable(" ".join(os.pread(self._stderr.fileno(), 1000, 0).decode(errors="replace").split()))
        kind = "jump" if self._process.returncode in _CANNOT_RUN else error.kind
        return HostError(kind, f"{error} Its ProxyCommand said: {said or 'nothing'}")

    async def stop(self) -> None:
        self._stderr.close()
        self._far_end.close()
        self.socket.close()
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            await self._process.wait()
