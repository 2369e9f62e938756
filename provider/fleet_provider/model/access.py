"""Holds what a stack says about reaching one cloud: as whom, in which accounts and at which endpoints."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

_SECRETS = {"accessKey", "secretKey", "token", "externalId", "webIdentityToken", "credentials", "accessToken"}
_LOGINS = {"accessKey", "assumeRoleWithWebIdentity", "credentials", "accessToken"}


@dataclass(frozen=True)
class CloudAccess:
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The settings that a fleet follows, by their names in Pulumi's provider. Some are secret."""
    refusals: tuple[str, ...] = ()
    """A message for each setting that a fleet cannot follow. While there is one, the cloud is not used."""
    doubt: str = ""
    """Why the rest of the stack may be in an account that `settings` does not lead to."""
    hint: str = ""
    """Advice for when there are no working credentials."""
    predates_settings: bool = False
    """Whether version 0.1 saved this. It followed none of `settings`, and fewer environment variables."""

    @property
    def secrets(self) -> tuple[str, ...]:
        return tuple(_secrets_in(self.settings))

    @property
    def logins(self) -> list[str]:
        """The names of the settings that hold credentials."""
        return sorted(self.settings.keys() & _LOGINS)

    @property
    def has_credentials(self) -> bool:
        """Whether the stack has credentials of its own. A refused setting counts, so that it is reported."""
        return bool(self.refusals or self.logins)

    @property
    def lists_accounts(self) -> bool:
        return bool(self.settings.keys() & {"allowedAccountIds", "forbiddenAccountIds"})

    @property
    def compared(self) -> object:
        """What counts as a change. A secret counts by its presence, so that rotating one changes nothing."""
        return _blanked(self.settings), self.refusals, bool(self.doubt)

    def without(self, *names: str) -> Self:
        return replace(self, settings={key: item for key, item in self.settings.items() if key not in names})

    def hinted(self, message: str) -> str:
        return f"{message} {self.hint}".rstrip()


NO_SETTINGS = CloudAccess()


def _secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from [item] if name in _SECRETS and isinstance(item, str) else _secrets_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(item)


def _blanked(value: object) -> object:
    if isinstance(value, Mapping):
        return {name: None if name in _SECRETS else _blanked(item) for name, item in value.items()}
    return [_blanked(item) for item in value] if isinstance(value, list) else value
