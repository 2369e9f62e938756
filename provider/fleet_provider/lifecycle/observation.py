"""One look at a whole fleet."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic

from fleet_provider.planning.hardware import Survey
from fleet_provider.planning.record import Record
from fleet_provider.planning.wish import S_co


@dataclass(frozen=True)
class Observation(Generic[S_co]):
    record: Record[S_co]
    """With each node's status, hardware and address as they are now."""
    surveys: Mapping[int, Survey] = field(default_factory=dict)
    """By node number, for those that answered."""
    is_gone: bool = False
    unasked: str = ""
    """Why the cloud could not be asked, so that the nodes and addresses are the saved ones."""
