"""Which clouds a fleet talks to, and as whom."""

from collections.abc import Sequence

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.errors import CouldNotAsk, FleetError
from fleet_provider.lifecycle.concurrency import every, in_thread
from fleet_provider.model.capacity import Backend
from fleet_provider.model.desired import StackConfig
from fleet_provider.model.record import Scope
from fleet_provider.planning.launch.placement import backend_of
from fleet_provider.spec import CloudSpec

BACKENDS: tuple[Backend, ...] = ("aws", "gcp")


class Clouds:
    """Each SDK is imported, and each adapter built, on first use."""

    def __init__(self, spec: CloudSpec, config: StackConfig) -> None:
        self._spec, self._config = spec, config
        self.limits = config.limits
        self._built: dict[Backend, Cloud] = {}

    def __getitem__(self, backend: Backend) -> Cloud:
        if backend not in self._built:
            self._built[backend] = self._aws() if backend == "aws" else self._gcp()
        return self._built[backend]

    def backends(self) -> tuple[Backend, ...]:
        spec = self._spec
        if spec.reservation:
            backend = backend_of(spec.reservation)
            if backend not in (spec.backends or BACKENDS):
                raise FleetError(
                    f"{spec.reservation} is the name of a reservation on {backend}, which `backends` leaves "
                    "out. An AWS reservation has an id such as cr-0123456789abcdef0."
                )
            return (backend,)
        allowed = [name for name in BACKENDS if self.limits.allows_backend(name)]
        if found := spec.backends or tuple(name for name in allowed if self[name].configured()):
            return found
        raise CouldNotAsk(
            f"There are no credentials for {' or '.join(map(str.upper, allowed))}. "
            "`pulumi-fleet check` says what is missing."
        )

    def default_region(self, backend: Backend) -> str | None:
        configured = self._config.aws_region if backend == "aws" else self._config.gcp_region
        return configured or self[backend].default_region()

    async def verify(self, scopes: Sequence[Scope], fleet: str) -> None:
        """In another account the fleet would seem to be gone."""
        accounts = await every(scopes, lambda scope: in_thread(self[scope.backend].account))
        for scope, account in accounts.items():
            if account.id != scope.account:
                kind = "AWS account" if scope.backend == "aws" else "GCP project"
                raise FleetError(
                    f"{fleet} is in the {kind} {scope.account}, but the credentials are for {account.id} "
                    f"({account.principal}). Switch to credentials for {scope.account}. Nothing was changed."
                )

    def _aws(self) -> Cloud:
        from fleet_provider.clouds.aws import AwsCloud

        given, config = self._spec.aws, self._config
        profile, role = given.profile or config.aws_profile, given.assume_role or config.aws_assume_role
        return AwsCloud(given.model_copy(update={"profile": profile, "assume_role": role}))

    def _gcp(self) -> Cloud:
        from fleet_provider.clouds.gcp import GcpCloud

        given = self._spec.gcp
        return GcpCloud(given.model_copy(update={"project": given.project or self._config.gcp_project}))
