"""Tests whether one node can reach another. The first node's sshd connects, so no tool is needed."""

import asyncio
from dataclasses import dataclass

import asyncssh
from asyncssh import SSHClientConnection, SSHKey

from fleet_provider.hosts.scripts.compose import compose
from fleet_provider.hosts.scripts.run import run_script
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.hosts.ssh.bridge import UNEXPLAINED
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError

# NCCL and Gloo listen on ports that the kernel picks. This port is in that range.
HIGH_PORT = 47613


@dataclass(frozen=True)
class SshListener:
    """How the other nodes see a node's SSH server."""

    ip: str
    port: int
    key: SSHKey


async def find_listener(connections: Connections, endpoint: Endpoint, ip: str) -> SshListener:
    """Asks a node for its own SSH port and host key, since we may reach it by a gateway's port."""
    script = compose([], ['say port "${SSH_CONNECTION##* }"'], {}, read_only=True)
    answer = await run_script(connections, endpoint, script, connections.connect_timeout)
    port = whole_number("".join(answer.get("port", ())))
    async with connections.link(endpoint) as link:
        key = link.host_key
    if key is None:
        raise HostError("host-key", f"{endpoint.label} showed no host key.")
    return SshListener(ip, port if port and port < 65536 else connections.resolve(endpoint)[1], key)


async def try_path(connections: Connections, origin: Endpoint, listener: SshListener) -> bool:
    """Raises if the path fails. Returns False if the origin's sshd lets us test only the SSH port."""
    limit = connections.connect_timeout
    async with connections.link(origin) as link:
        await _try_ssh_port(link.connection, listener, limit)
        return await _try_high_port(link.connection, listener.ip, limit)


async def _try_ssh_port(origin: SSHClientConnection, listener: SshListener, limit: float) -> None:
    algorithms = [name.decode() for name in listener.key.sig_algorithms]
    try:
        async with asyncio.timeout(limit):
            key = await asyncssh.get_server_host_key(
                listener.ip, listener.port, tunnel=origin, config=None, server_host_key_algs=algorithms
            )
    except (OSError, asyncssh.Error) as error:
        if _is_forbidden(error):
            raise HostError("jump", "not tried: the first node's sshd does not allow forwarding") from None
        raise HostError(
            "unreachable", f"{listener.ip} port {listener.port}: {_cause(error, limit)}"
        ) from None
    if key is None or key.public_data != listener.key.public_data:
        raise HostError("host-key", f"another machine answers at {listener.ip}")


async def _try_high_port(origin: SSHClientConnection, ip: str, limit: float) -> bool:
    """Connects to a port where nothing listens. A refusal shows that packets got there and back."""
    try:
        async with asyncio.timeout(limit):
            _, writer = await origin.open_connection(ip, HIGH_PORT)
        writer.close()
    except (OSError, asyncssh.Error) as error:
        if _is_forbidden(error) or UNEXPLAINED in str(error):
            return False
        if "refused" not in (cause := _cause(error, limit)):
            message = f"{ip} answers SSH, but a firewall seems to block port {HIGH_PORT}: {cause}"
            raise HostError("unreachable", message) from None
    return True


def _is_forbidden(error: Exception) -> bool:
    return (
        isinstance(error, asyncssh.ChannelOpenError)
        and error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED
    )


def _cause(error: Exception, limit: float) -> str:
    return f"no answer in {limit:g} s" if isinstance(error, TimeoutError) else printable(str(error)).lower()
