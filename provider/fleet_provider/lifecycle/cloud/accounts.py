"""Chooses the clouds that a fleet uses, and checks that the credentials are for its accounts."""

from collections.abc import Sequence

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.clouds.registry import build_cloud
from fleet_provider.errors import CouldNotAsk, FleetError
from fleet_provider.lifecycle.concurrency import every, in_thread
from fleet_provider.model.backends import TRAITS, backend_of
from fleet_provider.model.desired import StackConfig
from fleet_provider.model.record import Scope
from fleet_provider.spec import BACKENDS, Backend, CloudSpec


class Clouds:
    """A fleet's adapters, by backend. Each is built on first use."""

    def __init__(self, spec: CloudSpec, config: StackConfig) -> None:
        self._spec, self._config = spec, config
        self.limits = config.limits
        self._built: dict[Backend, Cloud] = {}

    def __getitem__(self, backend: Backend) -> Cloud:
        if backend not in self._built:
            self._built[backend] = build_cloud(backend, self._spec, self._config)
        return self._built[backend]

    def backends(self) -> tuple[Backend, ...]:
        spec = self._spec
        if spec.reservation:
            backend = backend_of(spec.reservation)
            if backend not in spec.possible_backends:
                hints = " ".join(TRAITS[name].reservation_hint for name in spec.backends)
                raise FleetError(
                    f"{spec.reservation} is the name of a reservation on {backend}, which `backends` leaves "
                    f"out. {hints}"
                )
            return (backend,)
        allowed = [name for name in BACKENDS if self.limits.allows_backend(name)]
        if found := spec.backends or tuple(name for name in allowed if self[name].configured()):
            return found
        raise CouldNotAsk(
            f"There are no credentials for {' or '.join(TRAITS[name].title for name in allowed)}. "
            "`pulumi-fleet check` says what is missing."
        )

    def default_region(self, backend: Backend) -> str | None:
        return self._config.settings(backend).get("region") or self[backend].default_region()

    async def verify(self, scopes: Sequence[Scope], fleet: str) -> None:
        """Raises if the credentials are for another account, in which the fleet would seem to be gone."""
        accounts = await every(scopes, lambda scope: in_thread(self[scope.backend].account))
        for scope, account in accounts.items():
            if scope.account not in (account.id, *account.aliases):
                kind = f"{TRAITS[scope.backend].title} {TRAITS[scope.backend].account_noun}"
                raise FleetError(
                    f"{fleet} is in the {kind} {scope.account}, but the credentials are for {account.id} "
                    f"({account.principal}). Switch to credentials for {scope.account}. Nothing was changed."
                )
