"""Logs in where only OpenSSH can: through the user's open ControlMaster, or through one that we start."""

import asyncio
import re
import shlex
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import asyncssh
from asyncssh import SSHClientConnection, SSHKey

from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.bridge import Bridge
from fleet_provider.hosts.ssh.children import Child
from fleet_provider.hosts.ssh.config import destination
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.hosts.ssh.home import key_path
from fleet_provider.hosts.ssh.keys import parse_public_key
from fleet_provider.hosts.ssh.option_text import escaped, quoted
from fleet_provider.hosts.ssh.routes import Route
from fleet_provider.hosts.ssh.trust import Expectation, Trust, refusal

_POLL_SECONDS = 0.02
# The path of a socket may have about 100 bytes, and OpenSSH adds 17 to its own.
_LONGEST_FOLDER = 50
# These override the config. Each is given only to an `ssh` that knows it.
_OVERRIDES = {
    "batchmode": "yes",
    "checkhostip": "no",
    "clearallforwardings": "yes",
    "controlpersist": "no",
    "fingerprinthash": "sha256",
    "forkafterauthentication": "no",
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
                if proven:
                    await self._check_same_host(route, connection, proven)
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
        key_files: Sequence[str] | None,
        required: str | None,
        stack: AsyncExitStack,
    ) -> SSHClientConnection:
        """Has `ssh` log in, with no prompt, to a host whose key we accept.

        It offers no key if `key_files` is None, and it must use any `required` key.
        """
        expected = self._trust.expect(route)
        try:
            async with asyncio.timeout(self._timeout):
                folder = _private_folder(stack)
                known = folder / "known_hosts"
                binding = expected if expected.source else Expectation(None, revoked=expected.revoked)
                known.write_text("".join(f"{line}\n" for line in binding.known_hosts_lines("*")))
                options = _options(route, folder, key_files, is_first_contact=expected.source is None)
                if tunnel:
                    near = str(folder / "jump")
                    listener = await tunnel.forward_local_path_to_port(near, route.hostname, route.port)
                    stack.callback(listener.close)
                    relay = shlex.join([sys.executable, "-IS", "-c", _PASS_SOCKET, near])
                    options += ["-o", f"ProxyCommand={escaped(relay)}", "-o", "ProxyUseFdpass=yes"]
                lines = await _start_master(route, expected, options, folder, stack)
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

    async def _check_same_host(self, route: Route, connection: SSHClientConnection, proven: SSHKey) -> None:
        """Refuses a master that leads to another machine, as when two share an address or a ControlPath."""
        expected, key = self._trust.expect(route), None
        # A bastion may run no command, and its own key has been verified.
        with suppress(OSError, asyncssh.Error):
            async with asyncio.timeout(self._timeout / 2):
                key = await _own_key(connection, Expectation(None, [proven]))
        if key and key != proven and not (expected.accepts(key) or expected.authorities):
            raise HostError(
                "host-key",
                f"The ControlMaster at {route.control_path} leads to a host with the key "
                f"{key.get_fingerprint()}, but {route.label} has {proven.get_fingerprint()}. "
                "Give each host a ControlPath of its own.",
            )

    async def _verify(self, route: Route, connection: SSHClientConnection) -> SSHKey | None:
        """Checks the key of a host that only the master reaches."""
        expected = self._trust.expect(route)
        key = await _own_key(connection, expected)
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
                "command or no forwarding. Put the key in known_hosts, and leave out `host_key`.",
            )
        return key


async def _own_key(connection: SSHClientConnection, expected: Expectation) -> SSHKey | None:
    """Returns the key that a host shows in a handshake with itself, if it allows that."""
    command = "sh -c 'echo; echo $SSH_CONNECTION'"
    shown = await connection.run(command, stdin=asyncssh.DEVNULL, encoding="utf-8", errors="replace")
    if not (found := re.search(r"^\S+ [0-9]+ (\S+) ([0-9]{1,5})$", str(shown.stdout), re.MULTILINE)):
        return None
    try:
        return await asyncssh.get_server_host_key(
            found[1],
            int(found[2]),
            tunnel=connection,
            config=None,
            server_host_key_algs=expected.algorithms(certificates=False),
        )
    except asyncssh.ChannelOpenError:
        return None


async def _start_master(
    route: Route, expected: Expectation, options: Sequence[str], folder: Path, stack: AsyncExitStack
) -> list[str]:
    """Starts `ssh`, and waits until it has logged in. Returns the lines of its log."""
    command = [*route.settings.program, "-v", "-M", "-N", *options, *destination(route.endpoint)]
    with (folder / "log").open("a") as output:
        child = Child(command, None, None, output.fileno())
    stack.callback(child.kill)
    while not (has_ended := child.poll() is not None) and not (folder / "master").exists():  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
    lines = (folder / "log").read_text(errors="replace").splitlines()
    if has_ended and "Host key verification failed." in lines:
        is_revoked = any("REVOKED HOST KEY" in line for line in lines)
        raise refusal(route, expected, None if is_revoked else _fingerprint_in(lines))
    if has_ended:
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


def _private_folder(stack: AsyncExitStack) -> Path:
    parent = None if len(tempfile.gettempdir()) < _LONGEST_FOLDER else "/tmp"
    folder = tempfile.TemporaryDirectory(prefix="fleet-", dir=parent, ignore_cleanup_errors=True)
    return Path(stack.enter_context(folder))


def _options(
    route: Route, folder: Path, key_files: Sequence[str] | None, *, is_first_contact: bool
) -> list[str]:
    options = [
        *((name, value) for name, value in _OVERRIDES.items() if name in route.settings.values),
        *(("IdentityFile", quoted(escaped(str(key_path(path))))) for path in key_files or ()),
        *([("PubkeyAuthentication", "no")] if key_files is None else []),
        ("HostName", escaped(route.hostname)),
        ("Port", str(route.port)),
        ("User", quoted(route.user)),
        ("ControlPath", quoted(escaped(f"{folder}/master"))),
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
