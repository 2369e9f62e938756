"""Logs in where only OpenSSH can: through the user's open ControlMaster, or through one that we start."""

import asyncio
import re
import shlex
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import asyncssh
from asyncssh import SSHClientConnection, SSHKey

from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.hosts.ssh.bridge import Bridge
from fleet_provider.hosts.ssh.children import Child
from fleet_provider.hosts.ssh.config import destination
from fleet_provider.hosts.ssh.control_master import has_master, open_control
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.hosts.ssh.home import key_path
from fleet_provider.hosts.ssh.keys import parse_public_key
from fleet_provider.hosts.ssh.option_text import escaped, quoted
from fleet_provider.hosts.ssh.routes import Route
from fleet_provider.hosts.ssh.trust import Expectation, Trust, refusal

# A master that we start ends by itself this long after our process does.
_LINGER_SECONDS = 10
# The path of a socket may have about 100 bytes, and OpenSSH adds 17 to its own.
_LONGEST_FOLDER = 50
# These override the config. Each is given only to an `ssh` that knows it.
_OVERRIDES = {
    "batchmode": "yes",
    "checkhostip": "no",
    "clearallforwardings": "yes",
    "fingerprinthash": "sha256",
    "forwardagent": "no",
    "forwardx11": "no",
    "globalknownhostsfile": "/dev/null",
    "gssapikeyexchange": "no",
    "knownhostscommand": "none",
    "nohostauthenticationforlocalhost": "no",
    "permitlocalcommand": "no",
    "remotecommand": "none",
    "serveraliveinterval": "15",
    "tunnel": "no",
    "updatehostkeys": "no",
    "verifyhostkeydns": "no",
}
# A ProxyCommand that hands `ssh` a connection to the Unix socket in its argument.
_PASS_SOCKET = (
    "import socket as s, sys; c = s.socket(s.AF_UNIX); c.connect(sys.argv[1]); "
    "s.send_fds(s.socket(fileno=1), [bytes(1)], [c.fileno()])"
)


class OpenSshFailed(Exception):
    """Its text is a sentence to add to the error of our own login."""


class OpenSshLogin:
    """Each login leaves in `stack` what must end with its connection."""

    def __init__(self, trust: Trust, timeout: float) -> None:
        self._trust = trust
        self._timeout = timeout

    async def join(self, route: Route, proven: SSHKey | None, stack: AsyncExitStack) -> SSHClientConnection:
        """Uses the open ControlMaster. `proven` is the host key that our own handshake has just verified."""
        try:
            async with asyncio.timeout(self._timeout):
                connection = await _bridged(str(route.control_path), stack)
                connection.set_extra_info(host_key=proven or await self._verify(route, connection))
        except (OSError, asyncssh.Error) as error:
            cause = printable(str(error)) or f"no answer in {self._timeout:g} s"
            raise OpenSshFailed(
                f"Its ControlMaster at {route.control_path} does not work: {cause}. "
                f"End it with `ssh -O exit {route.endpoint.hostname}`, and log in again."
            ) from None
        return connection

    async def start(
        self,
        route: Route,
        tunnel: SSHClientConnection | None,
        proven: SSHKey | None,
        key_files: Sequence[str],
        required: str | None,
        stack: AsyncExitStack,
    ) -> SSHClientConnection:
        """Has `ssh` log in, with no prompt, to a host whose key we accept. It must use any `required` key."""
        expected = Expectation("host_key", [proven]) if proven else self._trust.expect(route)
        try:
            async with asyncio.timeout(self._timeout):
                folder = await stack.enter_async_context(_master_folder())
                known, log = folder / "known_hosts", folder / "log"
                binding = expected if expected.source else Expectation(None, revoked=expected.revoked)
                known.write_text("".join(f"{line}\n" for line in binding.known_hosts_lines("*")))
                options = _options(route, folder, key_files, is_first_contact=expected.source is None)
                if tunnel:
                    near = str(folder / "jump")
                    listener = await tunnel.forward_local_path_to_port(near, route.hostname, route.port)
                    stack.callback(listener.close)
                    relay = shlex.join([sys.executable, "-IS", "-c", _PASS_SOCKET, near])
                    options += ["-o", f"ProxyCommand={escaped(relay)}", "-o", "ProxyUseFdpass=yes"]
                lines = await _start_master(route, expected, options, log)
                _check_key_used(required, lines)
                connection = await _bridged(str(folder / "master"), stack)
        except (OSError, asyncssh.Error) as error:
            cause = printable(str(error)) or f"no answer in {self._timeout:g} s"
            raise OpenSshFailed(f"OpenSSH's `ssh` could not log in either: {cause}.") from None
        key = proven or _key_shown(known, lines)
        if key and not proven:
            self._trust.record(route, expected, key, certified=False)
        connection.set_extra_info(host_key=key)
        return connection

    async def _verify(self, route: Route, connection: SSHClientConnection) -> SSHKey | None:
        """Checks the key of a host that only the master reaches, by a handshake from that host to itself."""
        expected = self._trust.expect(route)
        shown = await connection.run("sh -c 'echo; echo $SSH_CONNECTION'", encoding="utf-8", errors="replace")
        *_, address, port = ["localhost", "22", *str(shown.stdout).rstrip().rpartition("\n")[2].split()]
        try:
            key = await asyncssh.get_server_host_key(
                address,
                whole_number(port) or 22,
                tunnel=connection,
                config=None,
                server_host_key_algs=expected.algorithms(certificates=False),
            )
        except asyncssh.ChannelOpenError:
            key = None
        if key and key in expected.revoked:
            raise refusal(route, expected, None)
        if key and expected.accepts(key):
            self._trust.record(route, expected, key, certified=False)
        elif key and not expected.authorities:
            raise refusal(route, expected, key)
        elif expected.source != "known_hosts":
            # With known_hosts, the master has made the same check as we would.
            raise HostError(
                "host-key",
                f"The host key of {route.label} cannot be checked through its ControlMaster, as it allows no "
                "forwarding. Put the key in known_hosts, and leave out `host_key`.",
            )
        return key


async def _start_master(route: Route, expected: Expectation, options: Sequence[str], log: Path) -> list[str]:
    """Runs `ssh` until it has logged in and gone to the background. Returns the lines of its log."""
    command = [*route.settings.program, "-v", "-M", "-N", "-f", *options, *destination(route.endpoint)]
    with log.open("a+", errors="replace") as output:
        child = Child(command, None, None, output.fileno())
        try:
            code = await child.wait()
        finally:
            child.kill()
        output.seek(0)
        lines = output.read().splitlines()
    if code and "Host key verification failed." in lines:
        is_revoked = any("REVOKED HOST KEY" in line for line in lines)
        raise refusal(route, expected, None if is_revoked else _fingerprint_in(lines))
    if code:
        said = [line for line in lines if not line.startswith(("debug", "OpenSSH_", "@"))]
        words = printable(" ".join(said[-3:]), 600)
        raise OpenSshFailed(f"OpenSSH's `ssh` could not log in either. It said: {words}")
    return lines


async def _bridged(path: str, stack: AsyncExitStack) -> SSHClientConnection:
    bridge = Bridge(path)
    stack.push_async_callback(bridge.close)
    connection = await bridge.open()
    connection.set_extra_info(is_bridged=True)
    return connection


@asynccontextmanager
async def _master_folder() -> AsyncIterator[Path]:
    """Yields a private folder, and at the end stops the master whose socket is in it."""
    parent = None if len(tempfile.gettempdir()) < _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="fleet-", dir=parent, ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder)
        finally:
            if has_master(path := f"{folder}/master"):
                with suppress(OSError):
                    async with asyncio.timeout(_LINGER_SECONDS), open_control(path) as control:
                        await control.terminate()


def _options(route: Route, folder: Path, key_files: Sequence[str], *, is_first_contact: bool) -> list[str]:
    options = [
        *((name, value) for name, value in _OVERRIDES.items() if name in route.settings.values),
        *(("IdentityFile", quoted(escaped(str(key_path(path))))) for path in key_files),
        ("HostName", escaped(route.hostname)),
        ("Port", str(route.port)),
        ("User", quoted(route.user)),
        ("ControlPath", quoted(escaped(f"{folder}/master"))),
        ("ControlPersist", str(_LINGER_SECONDS)),
        ("UserKnownHostsFile", quoted(escaped(f"{folder}/known_hosts"))),
        ("StrictHostKeyChecking", "accept-new" if is_first_contact else "yes"),
    ]
    return [word for name, value in options for word in ("-o", f"{name}={value}")]


def _check_key_used(required: str | None, log: Sequence[str]) -> None:
    accepted = [line for line in log if "Server accepts key: " in line]
    if required and accepted and f"key: {key_path(required)}" not in accepted[-1]:
        raise OpenSshFailed(f"OpenSSH's `ssh` logs in with another key, but not with {required}.")


def _key_shown(known_hosts: Path, log: Sequence[str]) -> SSHKey | None:
    """Returns the entry that `ssh` matched or added. A host that showed a certificate has none."""
    entries = [line.partition(" ")[2] for line in known_hosts.read_text().splitlines()]
    keys = (key for entry in entries if (key := parse_public_key(entry)))
    return next((key for key in keys if key.get_fingerprint() == _fingerprint_in(log)), None)


def _fingerprint_in(log: Sequence[str]) -> str | None:
    shown = re.findall(
        r"^debug1: Server host (?:key|certificate): \S+ (SHA256:[\w+/]+)", "\n".join(log), re.MULTILINE
    )
    return shown[-1] if shown else None
