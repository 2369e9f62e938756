"""Logs in to one host: does the handshake, checks the host key, and explains each kind of failure."""

import asyncio
import errno
import os
import random
import socket

import asyncssh
from asyncssh import SSHClientConnection, SSHKey

from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.hosts.ssh.keyring import Keyring, OfferedKeys
from fleet_provider.hosts.ssh.proxy_command import Proxies, Proxy
from fleet_provider.hosts.ssh.routes import Route
from fleet_provider.hosts.ssh.trust import Expectation, Trust, refusal

# A busy sshd hangs up on new connections at random (MaxStartups).
_PAUSES_AFTER_HANG_UP = (0.1, 0.3, 0.9)
_KEEPALIVE_SECONDS = 15
# This goes before the defaults. asyncssh's first choice, ChaCha20, builds three ciphers for each packet.
_CIPHERS = "^aes256-gcm@openssh.com"


class _HostKeyClient(asyncssh.SSHClient):
    """Checks the host key, and notes how far the handshake got."""

    def __init__(self, expected: Expectation, answered: asyncio.Event) -> None:
        self.expected = expected
        self.plain_key: SSHKey | None = None
        self.proven_key: SSHKey | None = None
        self._answered = answered

    def connection_made(self, conn: SSHClientConnection) -> None:
        self._connection = conn
        self._answered.set()

    def validate_host_public_key(self, host: str, addr: str, port: int, key: SSHKey) -> bool:
        self.plain_key = key
        return self.expected.accepts(key)

    def begin_auth(self, username: str) -> None:
        self.proven_key = self._connection.get_server_host_key()


class _HungUp(HostError):
    """The host closed the connection before it showed its key."""


class Login:
    def __init__(self, trust: Trust, proxies: Proxies, timeout: float) -> None:
        self._trust = trust
        self._proxies = proxies
        self._timeout = timeout
        self._keyring = Keyring()

    async def __call__(
        self, route: Route, tunnel: SSHClientConnection | None, answered: asyncio.Event
    ) -> SSHClientConnection:
        """Logs in, and sets `answered` once something has accepted the TCP connection."""
        if not route.user:
            raise HostError("login", f"Cannot log in to {route.label}, as no user is known. Set `user`.")
        expected = self._trust.expect(route)
        certificates = bool(expected.authorities)
        pauses = iter(() if route.proxy_command else _PAUSES_AFTER_HANG_UP)
        while True:
            try:
                return await self._attempt(route, tunnel, _HostKeyClient(expected, answered), certificates)
            except _HungUp:
                if (pause := next(pauses, None)) is None:
                    raise
                await asyncio.sleep(pause * random.uniform(0.5, 1.5))
            except HostError as error:
                # As OpenSSH does, fall back on the plain host key if the certificate is not valid.
                if error.kind != "host-key" or not certificates:
                    raise
                certificates = False

    async def _attempt(
        self, route: Route, tunnel: SSHClientConnection | None, client: _HostKeyClient, certificates: bool
    ) -> SSHClientConnection:
        if not route.proxy_command:
            return await self._handshake(route, tunnel, None, client, certificates)
        proxy = Proxy(route.proxy_command)
        try:
            await proxy.start()
            try:
                connection = await self._handshake(route, None, proxy.socket, client, certificates)
            except HostError as error:
                raise await proxy.explain(error) from None
        except BaseException:
            await proxy.stop()
            raise
        self._proxies.watch(proxy, connection)
        return connection

    async def _handshake(
        self,
        route: Route,
        tunnel: SSHClientConnection | None,
        sock: socket.socket | None,
        client: _HostKeyClient,
        certificates: bool,
    ) -> SSHClientConnection:
        async with self._keyring.offer(route, self._timeout) as offer:
            try:
                async with asyncio.timeout(self._timeout):
                    connection = await _connect(route, tunnel, sock, client, offer, certificates)
            except (OSError, ValueError, asyncssh.Error) as error:
                self._record(route, client)
                raise _classify(route, client, offer, error, self._timeout) from None
        try:
            self._record(route, client)
        except HostError:
            connection.abort()
            raise
        return connection

    def _record(self, route: Route, client: _HostKeyClient) -> None:
        if client.proven_key:
            self._trust.record(route, client.expected, client.proven_key, client.plain_key is None)


async def _connect(
    route: Route,
    tunnel: SSHClientConnection | None,
    sock: socket.socket | None,
    client: _HostKeyClient,
    offer: OfferedKeys,
    certificates: bool,
) -> SSHClientConnection:
    """Calls asyncssh with every setting given or turned off, so that it looks nothing up by itself."""
    return await asyncssh.connect(
        route.hostname,
        route.port,
        username=route.user,
        tunnel=tunnel,
        sock=sock,
        config=None,
        client_factory=lambda: client,
        known_hosts=([], client.expected.authorities, client.expected.revoked),
        host_key_alias=route.host_key_alias,
        server_host_key_algs=client.expected.algorithms(certificates),
        encryption_algs=_CIPHERS,
        client_keys=offer.keys,
        preferred_auth="publickey",
        agent_path=None,
        agent_forwarding=False,
        gss_host=None,
        x509_trusted_certs=None,
        login_timeout=0,
        keepalive_interval=_KEEPALIVE_SECONDS,
    )


def _classify(
    route: Route, client: _HostKeyClient, offer: OfferedKeys, error: Exception, timeout: float
) -> HostError:
    cause = _cause(error, timeout)
    if isinstance(error, asyncssh.HostKeyNotVerifiable):
        return refusal(route, client.expected, client.plain_key)
    if isinstance(error, asyncssh.PermissionDenied):
        remedy = "Check the user, and that the key is in its authorized_keys."
        return HostError(
            "login", f"{route.label} refused the login as {route.user}. {offer.summary} {remedy}"
        )
    out_of_files = isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)
    if client.proven_key or out_of_files or isinstance(error, asyncssh.KeyExchangeFailed):
        return HostError(
            "login", f"Could not log in to {route.label} as {route.user}: {cause}. {offer.summary}"
        )
    if route.jump and isinstance(error, asyncssh.ChannelOpenError):
        if error.code != asyncssh.OPEN_CONNECT_FAILED:
            remedy = "Check AllowTcpForwarding and PermitOpen in its sshd_config."
            message = f"The jump host {route.jump.label} will not forward to {route.label}: {cause}. {remedy}"
            return HostError("jump", message)
        cause += f", says the jump host {route.jump.label}"
    hung_up = isinstance(error, asyncssh.ConnectionLost | ConnectionResetError | BrokenPipeError)
    return (_HungUp if hung_up else HostError)("unreachable", f"Cannot reach {route.label}: {cause}.")


def _cause(error: Exception, timeout: float) -> str:
    if isinstance(error, socket.gaierror):
        return f"name not found ({error.strerror})"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, TimeoutError):
        return f"no answer in {timeout:g} s"
    return printable(str(error))
