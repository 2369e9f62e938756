"""Where a host is, how to log in to it, and the ways in which that fails."""

from dataclasses import dataclass, field
from typing import Literal

from fleet_provider.errors import FleetError
from fleet_provider.spec.host_port import host_port

FailureKind = Literal["unreachable", "jump", "login", "host-key", "script", "format"]


class HostError(FleetError):
    """Only "unreachable" means that the host may be dead. Any other kind means that we could not look."""

    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self._message = message

    def __str__(self) -> str:
        return self._message


@dataclass(frozen=True)
class Endpoint:
    """What is left as None comes from the SSH config."""

    hostname: str
    port: int | None = None
    user: str | None = None
    identity_file: str | None = None
    private_key: str | None = field(default=None, repr=False)
    passphrase: str | None = field(default=None, repr=False)
    host_keys: tuple[str, ...] = ()
    """When given, nothing else vouches for the host."""
    jump: "Endpoint | None" = None
    own_key_only: bool = False
    """Offer no key but the given one, to prove that it works."""

    @property
    def label(self) -> str:
        if self.port in (None, 22):
            return self.hostname
        return host_port(self.hostname, self.port)
