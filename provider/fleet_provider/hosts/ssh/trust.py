"""Decides which host keys to accept: the given ones, else known_hosts', else the pin, else the first seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from asyncssh import SSHKey

from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.hosts.ssh.keys import key_line, parse_public_key
from fleet_provider.hosts.ssh.known_hosts import KnownHosts
from fleet_provider.hosts.ssh.routes import Route

_ALGORITHMS = (
    *("ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521"),
    *("rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"),
)
HostKeySource = Literal["host_key", "known_hosts", "the key pinned at first contact"]


@dataclass(frozen=True)
class Expectation:
    source: HostKeySource | None
    """None at first contact."""
    keys: Sequence[SSHKey] = ()
    authorities: Sequence[SSHKey] = ()
    revoked: Sequence[SSHKey] = ()

    def accepts(self, key: SSHKey) -> bool:
        return key not in self.revoked and (self.source is None or key in self.keys)

    def known_hosts_lines(self, name: str) -> list[str]:
        marked = {"": self.keys, "@cert-authority ": self.authorities, "@revoked ": self.revoked}
        return [f"{mark}{name} {key_line(key)}" for mark, keys in marked.items() for key in keys]

    def algorithms(self, certificates: bool) -> list[str]:
        """Orders the host key types, with those that we know first. The rest let a refusal show the key."""
        known = {name.decode() for key in self.keys for name in key.sig_algorithms}
        plain = sorted(_ALGORITHMS, key=lambda name: name not in known)
        return [f"{name}-cert-v01@openssh.com" for name in _ALGORITHMS if certificates] + plain


class Trust:
    def __init__(self, pins: Mapping[str, str]) -> None:
        self.pins = dict(pins)
        self.first_contacts: set[str] = set()
        self._known_hosts = cache(KnownHosts.from_files)

    def forget_files(self) -> None:
        self._known_hosts.cache_clear()

    def expect(self, route: Route) -> Expectation:
        if route.endpoint.host_keys:
            return Expectation("host_key", [_parse(route, line) for line in route.endpoint.host_keys])
        known, more = self._known_hosts(route.known_hosts_files), KnownHosts(route.known_hosts_text)
        name = (route.host_key_alias or route.hostname).lower()
        plain = exact = known.listing(name) + more.listing(name)
        if route.port != 22 and not route.host_key_alias:
            # An entry without the port may vouch for a host but not against it: a gateway's ports
            # lead to other machines.
            with_port = f"[{name}]:{route.port}"
            exact = known.listing(with_port) + more.listing(with_port)
        authorities = list(dict.fromkeys(exact.authorities + plain.authorities))
        revoked = list(dict.fromkeys(exact.revoked + plain.revoked))
        if exact.knows_host:
            return Expectation("known_hosts", exact.keys, authorities, revoked)
        if pin := self.pins.get(route.pin_name):
            return Expectation("the key pinned at first contact", [_parse(route, pin)], authorities, revoked)
        return Expectation(None, plain.keys, authorities, revoked)

    def record(self, route: Route, expected: Expectation, key: SSHKey, certified: bool) -> None:
        """Pins the key. Call it only once the host has proved that it holds the key."""
        if expected.source == "host_key":
            return
        if expected.source is None and not certified and key not in expected.keys:
            if self.pins.get(route.pin_name, key_line(key)) != key_line(key):
                raise refusal(route, self.expect(route), key)
            self.first_contacts.add(route.label)
        self.pins[route.pin_name] = key_line(key)


def refusal(route: Route, expected: Expectation, seen: SSHKey | str | None) -> HostError:
    """Explains a refused host key or fingerprint. `seen` is None for a revoked key, which asyncssh hides."""
    if seen is None:
        revoked = ", ".join(key.get_fingerprint() for key in expected.revoked)
        cause = f"is revoked in known_hosts ({revoked})" if revoked else "cannot be read"
        return HostError("host-key", f"The host key of {route.label} {cause}. Give the host a new key.")
    shown = seen if isinstance(seen, str) else seen.get_fingerprint()
    wanted = [key.get_fingerprint() for key in expected.keys]
    wanted += [f"a valid certificate from {key.get_fingerprint()}" for key in expected.authorities]
    remedy = "set its host_key to the new key"
    if expected.source != "host_key":
        remedy += ", or put that key in known_hosts"
    return HostError(
        "host-key",
        f"The host key of {route.label} is {shown}, but according to {expected.source} it "
        f"should be {' or '.join(wanted)}. This may be another machine. If you know why the key changed, "
        f"{remedy}.",
    )


def _parse(route: Route, line: str) -> SSHKey:
    # ssh-keyscan puts the host's name first.
    key = parse_public_key(line) or parse_public_key(line.strip().partition(" ")[2])
    if key is None:
        raise HostError(
            "host-key",
            f"The host key given for {route.label}, {printable(line, 24)!r}, is not a public key. "
            "Use a line such as the one in the host's /etc/ssh/ssh_host_ed25519_key.pub.",
        )
    return key
