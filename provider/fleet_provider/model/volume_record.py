"""What a program asks of one volume, and what the state keeps of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

from fleet_provider.model.backends import TRAITS
from fleet_provider.model.desired import DesiredFleet, StackConfig
from fleet_provider.model.identity import Owner, Ownership
from fleet_provider.model.record import FleetRecord, Scope
from fleet_provider.spec import CloudSpec
from fleet_provider.spec.volume import VolumeSpec


@dataclass(frozen=True)
class DesiredVolume:
    owner: Owner
    name: str
    spec: VolumeSpec
    config: StackConfig = field(default_factory=StackConfig)
    added_tags: Mapping[str, str] = field(default_factory=dict)
    """The tags that policy adds."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    protected: bool = False

    @property
    def tags(self) -> dict[str, str]:
        return {**self.added_tags, **self.spec.tags}

    @property
    def disk_type(self) -> str:
        """The type that a new volume gets."""
        return self.spec.type or TRAITS[self.spec.backend].volume_type

    def ownership(self, create_id: str) -> Ownership:
        return Ownership(self.name, create_id, self.owner.key, self.owner.label, self.protected)


@dataclass(frozen=True)
class VolumeRecord:
    desired: DesiredVolume
    id: str
    """The cloud's own."""
    create_id: str
    """The id in the volume's tags. It is empty for a volume that this resource did not make or adopt."""
    account: str
    region: str
    zone: str
    type: str
    size_gb: int
    created_at: datetime
    changed_at: datetime
    """When the size or the speed was first seen as it is now."""
    iops: int | None = None
    throughput: int | None = None
    price_per_month: float | None = None
    has_lost_tags: bool = False
    """A refresh found that the tags are not as we wrote them."""

    @property
    def name(self) -> str:
        return self.desired.name

    @property
    def spec(self) -> VolumeSpec:
        return self.desired.spec

    @property
    def is_ours(self) -> bool:
        """Whether a delete removes the volume. Otherwise it only forgets it."""
        return bool(self.create_id) and not self.spec.volume_id

    @property
    def as_fleet(self) -> FleetRecord[CloudSpec]:
        """An empty fleet in the same account, for the code that chooses and checks credentials."""
        wanted = self.desired
        desired = DesiredFleet(wanted.owner, wanted.name, wanted.spec.as_fleet, config=wanted.config)
        scope = Scope(self.spec.backend, self.account, (self.region,))
        return FleetRecord(desired, self.create_id, "", scopes=(scope,))

    def with_config(self, config: StackConfig) -> Self:
        return replace(self, desired=replace(self.desired, config=config))
