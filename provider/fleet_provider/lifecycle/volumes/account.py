"""Reaches the account that a volume is in, and looks at the volume there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from fleet_provider.clouds.volume_protocol import Volumes
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.concurrency import in_thread, now, rounds
from fleet_provider.model.volume_record import DesiredVolume, VolumeRecord
from fleet_provider.model.volumes import Disk
from fleet_provider.model.zones import region_of


@dataclass(frozen=True)
class VolumeAccount:
    id: str
    clouds: Clouds
    volumes: Volumes

    @classmethod
    async def for_new(cls, desired: DesiredVolume) -> Self:
        clouds = Clouds(desired.spec.as_fleet, desired.config)
        cloud = clouds[desired.spec.backend]
        return cls((await in_thread(cloud.account)).id, clouds, cloud.volumes)

    @classmethod
    async def of(cls, record: VolumeRecord, desired: DesiredVolume | None = None) -> Self:
        """Raises if the credentials are for another account, in which the volume would seem to be gone."""
        asker = desired or record.desired
        clouds = Clouds(asker.spec.as_fleet, asker.config)
        await clouds.verify(record.as_fleet.scopes, record.name)
        return cls(record.account, clouds, clouds[record.spec.backend].volumes)

    async def existing(self, desired: DesiredVolume) -> Disk:
        """Returns the volume that `volume_id` names."""
        spec, reference = desired.spec, desired.spec.volume_id
        assert reference
        if spec.availability_zone:
            regions = [region_of(spec.availability_zone)]
        else:
            default, known = self.clouds.default_region(spec.backend), self.clouds[spec.backend].regions
            regions = sorted(await in_thread(known), key=lambda region: region != default)
        disk = (await in_thread(self.volumes.find, [reference], regions)).get(reference)
        if disk is None or disk.state in ("deleting", "failed"):
            where = f"{regions[0]} of {self.id}" if spec.availability_zone else self.id
            raise FleetError(f"There is no usable volume {reference} in {where}. Check `volume_id`.")
        return disk

    async def look(self, record: VolumeRecord) -> Disk | None:
        """Returns the volume, or None if it is gone. A new one has `timeouts.settle` to show up."""
        wait = record.spec.timeouts.settle - (now() - record.created_at).total_seconds()
        return await watch(self.volumes, record, min(wait, record.spec.timeouts.settle), bool)

    async def recorded(self, desired: DesiredVolume, disk: Disk, create_id: str) -> VolumeRecord:
        place = (self.id, disk.region, disk.zone, disk.type, disk.size_gb)
        made = disk.created_at or now()
        record = VolumeRecord(desired, disk.id, create_id, *place, made, made, disk.iops, disk.throughput)
        return replace(record, price_per_month=await in_thread(self.volumes.monthly_price, disk))

    async def updated(self, record: VolumeRecord, disk: Disk) -> VolumeRecord:
        """Returns the record with the size and speed of `disk`. A price that cannot be read now is kept."""
        seen = replace(
            record, type=disk.type, size_gb=disk.size_gb, iops=disk.iops, throughput=disk.throughput
        )
        price = await in_thread(self.volumes.monthly_price, disk)
        if seen != record:
            return replace(seen, price_per_month=price, changed_at=now())
        return record if price is None else replace(record, price_per_month=price)


async def watch(
    volumes: Volumes, volume: Disk | VolumeRecord, limit: float, until: Callable[[Disk | None], object]
) -> Disk | None:
    """Looks at the volume until the condition holds or the time is up, and returns what it last saw."""
    async for _ in rounds(limit):
        disk = (await in_thread(volumes.find, [volume.id], [volume.region])).get(volume.id)
        if until(disk):
            break
    return disk
