"""Holds a volume to the rules of policy that speak of places and tags. Policy functions take only fleets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from fleet_provider.engine.policy_files import policy_files
from fleet_provider.errors import FleetError
from fleet_provider.model.volume_record import DesiredVolume
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.policy.rules import PolicyFile, default_tags, violations
from fleet_provider.planning.redaction import hidden

_FIELDS = {"backends": "backend", "availability_zones": "availability_zone", "tags": "tags"}
"""A volume's field for each of a fleet's."""


@dataclass(frozen=True)
class VolumePolicy:
    files: Sequence[PolicyFile]

    @classmethod
    def find(cls) -> Self:
        return cls(policy_files())

    def apply(self, desired: DesiredVolume) -> DesiredVolume:
        """Returns the volume with policy's tags, or raises if a rule refuses it."""
        if desired.spec.volume_id:
            return desired  # It is not ours to place or to tag.
        fleet = desired.spec.as_fleet
        desired = replace(desired, added_tags=default_tags(self.files, fleet))
        refusals = tuple(
            f"{file.name}: {text.replace(f'`{field}`', f'`{_FIELDS[field]}`')}"
            for file in self.files
            for field, text in violations(file.rules, fleet, desired.owner, desired.tags)
            if field in _FIELDS
        )
        if refusals:
            heading = f"Policy refuses {desired.owner.resource}:"
            raise FleetError(bulleted(heading, hidden(refusals, desired.secrets)))
        return desired
