"""All that a program asks of one fleet."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeGuard, TypeVar

from fleet_provider.planning.identity import Owner, Stamp
from fleet_provider.spec import AssumeRole, CloudSpec, FleetSpec, SshSpec

S_co = TypeVar("S_co", bound=FleetSpec, covariant=True)


@dataclass(frozen=True)
class StackConfig:
    """What the stack configures for Pulumi's own AWS and GCP providers. The spec wins over it."""

    aws_region: str | None = None
    aws_profile: str | None = None
    aws_assume_role: AssumeRole | None = None
    gcp_region: str | None = None
    gcp_project: str | None = None


@dataclass(frozen=True)
class Wish(Generic[S_co]):
    owner: Owner
    name: str
    spec: S_co
    inherited_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values of the bare names in `env`."""
    config: StackConfig = StackConfig()
    added_tags: Mapping[str, str] = field(default_factory=dict)
    """From policy. They change in place, and the spec's own tags win."""

    @property
    def env(self) -> dict[str, str]:
        values = {name: self.inherited_env.get(name) for name in self.spec.env}
        values |= {name: value for name, value in self.spec.env.items() if value is not None}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def unset_env(self) -> tuple[str, ...]:
        return tuple(name for name in self.spec.env if name not in self.env)

    def stamp(self, create_id: str) -> Stamp:
        return Stamp(self.name, create_id, self.owner.key, self.owner.label)


def wants_ssh(wish: Wish[FleetSpec]) -> TypeGuard[Wish[SshSpec]]:
    return isinstance(wish.spec, SshSpec)


def wants_cloud(wish: Wish[FleetSpec]) -> TypeGuard[Wish[CloudSpec]]:
    return isinstance(wish.spec, CloudSpec)
