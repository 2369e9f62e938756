"""Uses the connection of a running `ssh`, by its control socket, as OpenSSH's PROTOCOL.mux describes."""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from fleet_provider.hosts.scripts.text import printable

_HELLO, _VERSION = 1, 4
_NEW_SESSION, _ALIVE_CHECK, _NEW_FORWARD = 0x10000002, 0x10000004, 0x10000008
_DENIED, _FAILURE, _EXIT = 0x80000002, 0x80000003, 0x80000004
_NO_ESCAPE = 0xFFFFFFFF


class MasterRefused(OSError):
    """The master, or the server behind it, refused a request."""


def has_master(path: str | None) -> bool:
    """Whether something listens at a ControlPath. A master that was killed leaves its socket behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            return path is not None and probe.connect_ex(path) == 0
        except OSError:
            return False


class Control:
    """One connection to the control socket. It carries one session or one forward, which ends with it."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock

    async def pid(self) -> int:
        return int.from_bytes((await self._request(_ALIVE_CHECK))[4:8])

    async def start_session(
        self, command: bytes, terminal: str | None, is_subsystem: bool, files: Sequence[int]
    ) -> None:
        """Runs a command, or with none a shell, on `files`. Neither X11 nor the agent is forwarded."""
        flags = (terminal is not None, False, False, is_subsystem, _NO_ESCAPE)
        await self._request(_NEW_SESSION, b"", *flags, (terminal or "").encode(), command, files=files)

    async def start_forward(self, host: str, port: int, file: int) -> None:
        await self._request(_NEW_FORWARD, b"", host.encode(), port, files=(file, file))

    async def wait_closed(self) -> int | None:
        """Returns the session's exit code, if the master gave one."""
        code = None
        try:
            while True:
                kind, body = await self.receive()
                if kind == _EXIT:
                    code = int.from_bytes(body[4:8])
        except ConnectionError:
            return code

    async def send(self, *fields: int | bytes) -> None:
        body = b"".join(
            struct.pack(">I", part) if isinstance(part, int) else len(part).to_bytes(4) + part
            for part in fields
        )
        await asyncio.get_running_loop().sock_sendall(self._socket, len(body).to_bytes(4) + body)

    async def receive(self) -> tuple[int, bytes]:
        message = await self._read(int.from_bytes(await self._read(4)))
        return int.from_bytes(message[:4]), message[4:]

    async def _request(self, kind: int, *fields: int | bytes, files: Sequence[int] = ()) -> bytes:
        await self.send(kind, 0, *fields)
        for file in files:
            while True:
                try:
                    socket.send_fds(self._socket, [b"\0"], [file])
                    break
                except BlockingIOError:
                    # A long command may still fill the socket.
                    await asyncio.sleep(0.01)
        answer, body = await self.receive()
        if answer in (_DENIED, _FAILURE):
            raise MasterRefused(printable(body[8:].decode(errors="replace")))
        return body

    async def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := await asyncio.get_running_loop().sock_recv(self._socket, size - len(data))):
                raise ConnectionResetError("the ControlMaster closed the connection")
            data += more
        return data


@asynccontextmanager
async def open_control(path: str) -> AsyncIterator[Control]:
    with socket.socket(socket.AF_UNIX) as sock:
        sock.setblocking(False)
        while True:
            try:
                sock.connect(path)
                break
            except BlockingIOError:
                # The master's queue is full, and asyncio would take that for a connection in progress.
                await asyncio.sleep(0.01)
        control = Control(sock)
        await control.send(_HELLO, _VERSION)
        if (await control.receive())[0] != _HELLO:
            raise MasterRefused(f"{path} is not the socket of a ControlMaster")
        yield control
