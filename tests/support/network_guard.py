"""Blocks and logs every attempt of a Python process to reach beyond loopback.

Child processes load a copy of this file as `sitecustomize`, so it imports only the standard library.
"""

import ipaddress
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

_CONNECTING = {"socket.connect", "socket.sendto", "socket.sendmsg"}
_RESOLVING = {"socket.getaddrinfo", "socket.gethostbyname"}
_REVERSE_RESOLVING = {"socket.gethostbyaddr", "socket.getnameinfo"}
_WATCHED = _CONNECTING | _RESOLVING | _REVERSE_RESOLVING


class BeyondLoopback(RuntimeError):
    """Not an OSError, which an SDK would retry."""


class NetworkGuard:
    def __init__(self, directory):
        self._directory = directory
        self._log = directory / "attempts.log"
        self._allowed = directory / "allowed"

    def install(self):
        sys.addaudithook(self._audit)

    def python_path(self):
        """The folder that, on PYTHONPATH, guards a child process and logs here."""
        (self._directory / "sitecustomize.py").write_bytes(Path(__file__).read_bytes())
        return str(self._directory)

    @contextmanager
    def allowing(self, network):
        """For a network that the test has made, in a namespace of its own."""
        self._allowed.write_text(network)
        try:
            yield
        finally:
            self._allowed.unlink()

    def _is_allowed(self, host):
        with suppress(OSError, ValueError):
            return ipaddress.ip_address(host) in ipaddress.ip_network(self._allowed.read_text())
        return False

    def take_attempts(self):
        if not self._log.exists():
            return []
        attempts = self._log.read_text().splitlines()
        self._log.unlink()
        return attempts

    def _audit(self, event, arguments):
        if event not in _WATCHED:
            return
        target = arguments[1] if event in _CONNECTING else arguments[0]
        if event in _CONNECTING and not isinstance(target, tuple):
            return  # A Unix socket, or one that is connected already.
        host = target[0] if isinstance(target, tuple) else target
        if not _stays_here(host, parsing_only=event in _RESOLVING) and not self._is_allowed(host):
            attempt = f"{event} {host}"
            with self._log.open("a") as log:
                log.write(f"{attempt}\n")
            raise BeyondLoopback(f"Tests reach only loopback: {attempt}")


def _stays_here(host, parsing_only):
    host = host.decode() if isinstance(host, bytes) else host
    if host in (None, "", "localhost"):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return parsing_only or address.is_loopback or address.is_unspecified


if __name__ == "sitecustomize":
    NetworkGuard(Path(__file__).parent).install()
