"""Chooses which keys a login offers, and in what order. Each key is read and decrypted once."""

import asyncio
import copy
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

import asyncssh
from asyncssh import SSHCertificate, SSHKey, SSHKeyPair

from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.hosts.ssh.home import key_path
from fleet_provider.hosts.ssh.keys import Identity, identity_from_file, identity_from_text
from fleet_provider.hosts.ssh.routes import Route
from fleet_provider.spec import Login


class _Inquiry(SSHKeyPair):
    """A key that we cannot sign with. Offering it shows whether a login by OpenSSH is worth trying."""

    def __init__(self, key: SSHKey, wanted: list[bytes]) -> None:
        super().__init__(key.algorithm, key.algorithm, key.sig_algorithms, (), key.public_data, None)
        self._wanted = wanted

    def sign(self, data: bytes) -> bytes:
        self._wanted.append(self.public_data)
        raise ValueError("only OpenSSH may be able to sign with this key")


@dataclass(frozen=True)
class OfferedKeys:
    keys: Sequence[SSHKeyPair]
    summary: str
    """Says which keys were offered and which could not be, for the message of a refused login."""
    files: Sequence[str] = ()
    """The key files, for a login by OpenSSH."""
    for_openssh: Sequence[Identity] = ()
    """The keys that are on a FIDO device, or have a passphrase that macOS's keychain may hold."""
    required: Identity | None = None
    """The program's key, if only OpenSSH may be able to sign with it. No other key is offered then."""
    wanted: list[bytes] = field(default_factory=list)
    """Those of `for_openssh` that the host has said it would take."""

    @property
    def can_sign(self) -> bool:
        return not all(isinstance(key, _Inquiry) for key in self.keys)

    @property
    def needs_openssh(self) -> bool:
        """Whether the host may take a key that only OpenSSH can sign with."""
        return bool(self.wanted) or any(identity.public is None for identity in self.for_openssh)


class Keyring:
    def __init__(self) -> None:
        self._from_file = cache(identity_from_file)
        self._from_text = cache(identity_from_text)
        self._certificates = cache(_read_certificates)

    @asynccontextmanager
    async def offer(self, route: Route, timeout: float) -> AsyncIterator[OfferedKeys]:
        """Yields the keys for one login.

        Each login has its own agent socket, since a request that is cut short would garble a shared one.
        """
        agent = asyncssh.SSHAgentClient(route.agent) if route.agent else None
        try:
            held: Sequence[SSHKeyPair] = ()
            if agent:
                with suppress(ValueError, TimeoutError):
                    async with asyncio.timeout(timeout):
                        held = await agent.get_keys()
            yield self._choose(route, held)
        finally:
            if agent:
                agent.close()

    async def check(self, route: Route, timeout: float) -> None:
        """Raises if nothing on this computer can sign with the program's key."""
        async with self.offer(route, timeout) as offer:
            if (key := offer.required) and not key.on_device and sys.platform != "darwin":
                raise HostError("login", f"{route.label}: {key.problem}")

    def _choose(self, route: Route, held: Sequence[SSHKeyPair]) -> OfferedKeys:
        """Orders the keys. Named keys go first, since a server hangs up after a few wrong ones."""
        identities, required = self._given(route, held)
        own_only = route.endpoint.own_key_only or required is not None
        if not own_only:
            identities += filter(None, map(self._named, route.endpoint.former_keys))
            identities += [self._from_file(path, route.endpoint.passphrase) for path in _other_files(route)]
        usable = [identity for identity in identities if _pairs(identity, held)]
        keys = [pair for identity in usable for pair in _pairs(identity, held)]
        names = [identity.name for identity in usable]
        if held and not (own_only or route.settings.is_on("identitiesonly")):
            keys += held
            names.append("the agent's keys")
        unusable = [identity for identity in identities if identity not in usable]
        offered = [f"Offered {', '.join(dict.fromkeys(names))}."] if keys else []
        for_openssh = [identity for identity in unusable if identity.locked or identity.on_device]
        wanted: list[bytes] = []
        keys += [_Inquiry(identity.public, wanted) for identity in for_openssh if identity.public]
        return OfferedKeys(
            self._with_certificates(route, keys),
            " ".join([*offered, *dict.fromkeys(identity.problem for identity in unusable)]),
            _key_files(route)[:1] if own_only else _key_files(route),
            for_openssh,
            required,
            wanted,
        )

    def _given(self, route: Route, held: Sequence[SSHKeyPair]) -> tuple[list[Identity], Identity | None]:
        """Returns the keys that the program or PULUMI_FLEET_IDENTITY_FILE names, and any `required` one.

        The program's key must be usable, or else the user's other keys would hide a mistake in it.
        """
        endpoint = route.endpoint
        identity = self._named(endpoint)
        spare = os.environ.get("PULUMI_FLEET_IDENTITY_FILE")
        if identity and (endpoint.own_key_only or not spare):
            perhaps_held = identity.locked and identity.public is None and held
            if _pairs(identity, held) or perhaps_held:
                return [identity], None
            if (identity.locked or identity.on_device) and not endpoint.private_key:
                return [identity], identity
            raise HostError("login", f"{route.label}: {identity.problem}")
        spares = [self._from_file(spare, endpoint.passphrase)] if spare else []
        return [identity, *spares] if identity else spares, None

    def _named(self, login: Endpoint | Login) -> Identity | None:
        if login.private_key:
            return self._from_text(login.private_key, login.passphrase)
        return self._from_file(login.identity_file, login.passphrase) if login.identity_file else None

    def _with_certificates(self, route: Route, keys: Sequence[SSHKeyPair]) -> list[SSHKeyPair]:
        beside = [f"{path}-cert.pub" for path in _key_files(route)]
        certificates = [
            certificate
            for path in (*route.certificate_files, *beside)
            for certificate in self._certificates(path)
        ]
        offered: dict[bytes, SSHKeyPair] = {}
        for key in keys:
            for certificate in certificates:
                if certificate.key.public_data == key.public_data:
                    certified = copy.copy(key)
                    certified.set_certificate(certificate)
                    offered.setdefault(certified.public_data, certified)
            offered.setdefault(key.public_data, key)
        return list(offered.values())


def _other_files(route: Route) -> Sequence[str]:
    return (*route.identity_files, *route.default_files)


def _key_files(route: Route) -> list[str]:
    given = [route.endpoint.identity_file, os.environ.get("PULUMI_FLEET_IDENTITY_FILE")]
    return [path for path in (*given, *_other_files(route)) if path]


def _pairs(identity: Identity, held: Sequence[SSHKeyPair]) -> list[SSHKeyPair]:
    """Returns the key pairs of an identity. They are new each time, as a login sets its algorithm on them."""
    if identity.private:
        return list(asyncssh.load_keypairs([identity.private]))
    return [pair for pair in held if identity.public and pair.public_data == identity.public.public_data]


def _read_certificates(path: str) -> Sequence[SSHCertificate]:
    try:
        return asyncssh.read_certificate_list(key_path(path))
    except (OSError, ValueError):
        return ()
