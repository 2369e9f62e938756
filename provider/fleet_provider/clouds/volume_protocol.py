"""Defines what the lifecycle may ask of a cloud about volumes. The rules of protocol.py hold here too."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from fleet_provider.model.capacity import MachineType
from fleet_provider.model.identity import Ownership
from fleet_provider.model.resources import Machine
from fleet_provider.model.volumes import Disk, DiskRequest, FinalSnapshot, Snapshot


class Volumes(Protocol):
    """The part of an adapter that `Cloud.volumes` gives."""

    def find(self, references: Sequence[str], regions: Sequence[str]) -> Mapping[str, Disk]:
        """Return each volume by its reference, and leave out those that the cloud does not know.

        `regions` is where to search, in order, if a reference does not say. The answer is never cached.
        """

    def list_ours(self, regions: Sequence[str], name: str | None) -> tuple[Disk, ...]:
        """Return every volume that a `Volume` of this name made, or any `Volume` if it is None."""

    def check(self, request: DiskRequest) -> tuple[str, ...]:
        """Return a sentence for each reason why the cloud would refuse the request. Change nothing."""

    def monthly_price(self, disk: Disk | DiskRequest) -> float | None:
        """Return the list price in dollars, or None if it cannot be read."""

    def create(self, request: DiskRequest) -> Disk:
        """Begin to make the volume, tagged by the same request. Without a snapshot it is marked as blank."""

    def modify(self, disk: Disk, size_gb: int, iops: int | None, throughput: int | None) -> None:
        """Begin to grow the volume or to change its speed. The same change under way is success."""

    def retag(
        self, disk: Disk, ownership: Ownership, tags: Mapping[str, str], dropped: Sequence[str]
    ) -> None:
        """Write the ownership, and set and remove the user's own tags."""

    def mark_formatted(self, disk: Disk) -> None:
        """Remove the mark that allows the volume to be formatted."""

    def snapshot(self, reference: str, region: str) -> Snapshot | None:
        """Return the snapshot, or None if the cloud does not know it."""

    def final_snapshot(self, disk: Disk, attempt: str) -> Snapshot:
        """Begin a snapshot with the volume's tags. The same `attempt`, 16 hex digits, makes only one."""

    def list_final_snapshots(self, regions: Sequence[str]) -> tuple[FinalSnapshot, ...]:
        """Return every snapshot that `final_snapshot` made."""

    def delete(self, disk: Disk) -> None:
        """Begin to delete the volume, unless it is gone. Raise "in-use" if it is attached.

        Raise "conflict" if no `Volume` made it, or if it no longer has the id of `disk.ownership`.
        """

    def misfit(self, disks: Sequence[Disk | DiskRequest], machine_type: MachineType) -> str | None:
        """Return why one machine of that type cannot take these volumes, or None if it can."""

    def has_local_ssd(self, machine_type: MachineType, region: str) -> bool:
        """Return whether machines of that type come with SSDs. The region's answer is cached on disk."""

    def attach(self, disk: Disk, machine: Machine) -> None:
        """Begin to attach the volume, so that it outlives the machine. Raise "in-use" if another has it."""

    def detach(self, disk: Disk, machine: Machine) -> None:
        """Begin to detach the volume from this machine, if it has it. It never uses force."""
