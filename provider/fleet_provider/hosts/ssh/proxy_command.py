"""Runs a ProxyCommand. asyncssh would run it without a shell, and read its stderr as SSH traffic."""

import asyncio
import os
import re
import socket
import tempfile
from contextlib import suppress

from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.children import Child
from fleet_provider.hosts.ssh.endpoint import HostError

_CANNOT_RUN = (126, 127)
_EXIT_SECONDS = 1
# An `ssh -W` says these when the fault is its own host's, and not that of the host behind it.
_JUMP_FAULTS = re.compile(
    r"Permission denied \(|Host key verification failed|Too many authentication failures"
    r"|ssh: connect to host|ssh: Could not resolve|administratively prohibited"
)


class Proxy:
    def __init__(self, command: str) -> None:
        self._command = command
        self._child: Child | None = None
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.socket, self._far_end = socket.socketpair()

    def start(self) -> None:
        with self._far_end:
            end = self._far_end.fileno()
            self._child = Child([_shell(), "-c", self._command], end, end, self._stderr.fileno())

    async def explain(self, error: HostError) -> HostError:
        """Adds the command's stderr to the error of a connection through it."""
        if error.kind != "unreachable" or self._child is None:
            return error
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                await self._child.wait()
        said = " ".join(os.pread(self._stderr.fileno(), 4000, 0).decode(errors="replace").split())
        kind = "jump" if self._child.poll() in _CANNOT_RUN or _JUMP_FAULTS.search(said) else error.kind
        return HostError(kind, f"{error} Its ProxyCommand said: {printable(said[-300:]) or 'nothing'}")

    def stop(self) -> None:
        self._stderr.close()
        self._far_end.close()
        self.socket.close()
        if self._child:
            self._child.kill()


def _shell() -> str:
    """Returns the user's shell, which is what OpenSSH runs the command with."""
    shell = os.environ.get("SHELL", "")
    return shell if os.access(shell, os.X_OK) and not shell.endswith(("/nologin", "/false")) else "/bin/sh"
