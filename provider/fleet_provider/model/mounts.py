"""What one node is to mount."""

from dataclasses import dataclass

from fleet_provider.spec.mounts import MountKind


@dataclass(frozen=True)
class NodeMount:
    path: str
    kind: MountKind
    source: str
    """For a volume, its `Disk.serial`. Otherwise as the spec has it."""
    read_only: bool = False
    type: str = ""
    options: str = ""
    may_format: bool = False
    """The volume is `Disk.is_blank`. The node still formats it only if it finds nothing on it."""
