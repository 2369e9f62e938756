"""A guest's SSH server: its listener, its logins and its port forwarding."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import asyncssh

from fleet_sandbox.faults import Call, Faults
from fleet_sandbox.guests.accounts import home_of
from fleet_sandbox.guests.loop import Loop
from fleet_sandbox.guests.session import Channel, serve_session
from fleet_sandbox.guests.shell import Shell

_Reader = asyncssh.SSHReader[bytes]
_Writer = asyncssh.SSHWriter[bytes]


@dataclass(frozen=True)
class Network:
    """What the SSH servers of one sandbox share. `route` finds the server behind a name or address."""

    loop: Loop
    faults: Faults
    port: int
    route: "Callable[[str], Sshd | None]"


class Sshd:
    """Its methods run on the loop."""

    def __init__(self, network: Network, host: str, user: str, shell: Shell) -> None:
        self.network, self.host, self.user, self.shell = network, host, user, shell
        self.key = asyncssh.generate_private_key("ssh-ed25519")
        self.answering = False
        self.connections: set[asyncssh.SSHServerConnection] = set()
        self._listener: socket.socket | None = None

    def configure(self, answering: bool, public_ip: str | None) -> None:
        self.answering = answering
        if not answering:
            for connection in list(self.connections):
                connection.abort()
        address = public_ip if answering else None
        events = self.network.loop.events
        if self._listener is not None and self._listener.getsockname()[0] != address:
            events.remove_reader(self._listener)
            self._listener.close()
            self._listener = None
        if self._listener is None and address is not None:
            self._listener = socket.create_server((address, self.network.port), backlog=256)
            self._listener.setblocking(False)
            events.add_reader(self._listener, self._accept, self._listener)

    def home_of(self, username: str) -> Path | None:
        return self.shell.home if username == self.user else home_of(self.shell.root, username)

    def _accept(self, listener: socket.socket) -> None:
        with suppress(BlockingIOError, ConnectionError):
            peer, _ = listener.accept()
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.network.loop.spawn(self._serve(peer))

    async def tunnel(self, reader: _Reader, writer: _Writer) -> None:
        """Serve a connection that another guest forwards. It never touches the network."""
        near, far = socket.socketpair()
        self.network.loop.spawn(self._serve(far))
        our_reader, our_writer = await asyncio.open_connection(sock=near)
        await asyncio.gather(_copy(reader, our_writer), _copy(our_reader, writer))

    async def _serve_session(self, channel: Channel) -> None:
        if self.home_of(channel.get_extra_info("username")):
            await serve_session(channel, self.host, self.shell, self.network.faults)
        else:
            # A real connection is one of its user's processes, and would have ended with them.
            channel.get_extra_info("connection").abort()

    async def _serve(self, peer: socket.socket) -> None:
        with suppress(OSError, asyncssh.Error):
            await asyncssh.run_server(
                peer,
                server_factory=partial(_Login, self),
                server_host_keys=[self.key],
                process_factory=self._serve_session,
                encoding=None,
                line_editor=False,
                agent_forwarding=False,
                gss_host=None,  # The default looks this machine's name up in DNS.
            )


async def _copy(source: _Reader | asyncio.StreamReader, target: _Writer | asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError, asyncssh.Error):
            while data := await source.read(65536):
                target.write(data)
                await target.drain()
    finally:
        target.close()


class _Login(asyncssh.SSHServer):
    def __init__(self, sshd: Sshd) -> None:
        self._sshd = sshd

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._sshd.connections.add(conn)
        if not self._sshd.answering:
            asyncio.get_running_loop().call_soon(conn.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._sshd.connections.discard(self._connection)

    async def begin_auth(self, username: str) -> bool:
        faults = self._sshd.network.faults
        call = Call("ssh", "login", False, host=self._sshd.host, parameters={"user": username})
        fault = await asyncio.to_thread(faults.on_call, call)
        self._connection.set_authorized_keys(self._authorized_keys(username) if fault is None else None)
        await asyncio.to_thread(faults.notify, call, "after")
        if fault is not None and fault.effect != "deny":
            self._connection.abort()
        return True

    def _authorized_keys(self, username: str) -> asyncssh.SSHAuthorizedKeys | None:
        home = self._sshd.home_of(username)
        try:
            return asyncssh.read_authorized_keys(str(home / ".ssh/authorized_keys")) if home else None
        except (OSError, ValueError):
            return None

    def public_key_auth_supported(self) -> bool:
        return True

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Callable[[_Reader, _Writer], Awaitable[None]]:
        network = self._sshd.network
        target = network.route(dest_host) if dest_port in (22, network.port) else None
        if target is None:
            reason = "The sandbox forwards only to the SSH port of a simulated host"
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED, reason)
        if not target.answering:
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, "Connection refused")
        return target.tunnel
