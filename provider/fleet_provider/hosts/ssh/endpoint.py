"""Where a host is, how to log in to it, and the ways in which that fails."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from fleet_provider.errors import FleetError
from fleet_provider.spec.host_port import host_port

if TYPE_CHECKING:
    from fleet_provider.spec import Login

FailureKind = Literal["unreachable", "jump", "login", "host-key", "script", "format"]


class HostError(FleetError):
    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self._message = message

    def __str__(self) -> str:
        return self._message

    @property
    def is_silent(self) -> bool:
        """The host did not answer at all. No other failure suggests that it may be dead."""
        return self.kind == "unreachable"

    @property
    def is_route_down(self) -> bool:
        """The host is silent, or its jump host failed."""
        return self.kind in ("unreachable", "jump")

    @property
    def is_login_refused(self) -> bool:
        """The host refused our key, or we refused its key, so nothing ran there."""
        return self.kind in ("login", "host-key")

    @property
    def could_not_ask(self) -> bool:
        """We did not get in, so we know neither yes nor no. A wrong host key is a definite no."""
        return self.is_route_down or self.kind == "login"


@dataclass(frozen=True)
class Endpoint:
    """A host and a login to it. Fields that are None come from the SSH config."""

    hostname: str
    port: int | None = None
    user: str | None = None
    identity_file: str | None = None
    private_key: str | None = field(default=None, repr=False)
    passphrase: str | None = field(default=None, repr=False)
    host_keys: tuple[str, ...] = ()
    """If any are given, only these host keys are accepted."""
    jump: "Endpoint | None" = None
    own_key_only: bool = False
    """Offer no key but the given one, to prove that it works."""
    former_keys: tuple["Login", ...] = field(default=(), repr=False)
    """Keys to offer after the given one."""
    before_login: Callable[[Any, "Endpoint"], Awaitable[None]] | None = field(
        default=None, repr=False, compare=False
    )
    """Is given the `Connections` before each use but a script that only reads, and may refuse it."""

    @property
    def label(self) -> str:
        if self.port in (None, 22):
            return self.hostname
        return host_port(self.hostname, self.port)
