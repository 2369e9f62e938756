"""Volumes and their snapshots, as the cloud describes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from fleet_provider.model.identity import Ownership
from fleet_provider.spec import Backend


@dataclass(frozen=True)
class Attachment:
    machine_id: str
    state: Literal["attaching", "attached", "detaching"]


@dataclass(frozen=True)
class Disk:
    """An EBS volume or a Compute Engine disk, whoever made it."""

    backend: Backend
    id: str
    """The cloud's own: `vol-…`, or `projects/PROJECT/zones/ZONE/disks/NAME`."""
    region: str
    zone: str
    type: str
    size_gb: int
    """The size that a node sees now. It lags behind a growth that has only begun."""
    state: Literal["creating", "ready", "deleting", "failed"]
    serial: str
    """What a node knows it by, once we have attached it."""
    attachments: tuple[Attachment, ...] = ()
    ownership: Ownership | None = None
    """None unless a `Volume` made it. Its `fleet` is the volume's name. No fleet's listing shows a volume."""
    is_blank: bool = False
    """We made it empty, and have not yet seen a file system on it. Only then may it be formatted."""
    iops: int | None = None
    throughput: int | None = None
    """In MiB a second."""
    tags: Mapping[str, str] = field(default_factory=dict)
    """The user's own."""
    created_at: datetime | None = None


@dataclass(frozen=True)
class Snapshot:
    id: str
    size_gb: int
    """The size of the disk that it was taken of."""
    state: Literal["pending", "ready", "failed"]


@dataclass(frozen=True)
class FinalSnapshot:
    """What the delete of a volume left."""

    backend: Backend
    id: str
    region: str
    """Where its volume was."""
    size_gb: int
    """The size of its volume. The cloud bills only for the part that was written."""
    ownership: Ownership
    created_at: datetime | None


@dataclass(frozen=True)
class DiskRequest:
    """One request for a new volume. Sending it again makes no second one."""

    ownership: Ownership
    zone: str
    type: str
    size_gb: int
    snapshot: str | None = None
    iops: int | None = None
    throughput: int | None = None
    kms_key: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
