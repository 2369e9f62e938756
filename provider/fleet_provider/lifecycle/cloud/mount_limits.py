"""Finds what a fleet's mounts rule out: clouds, zones and machine types. Changes nothing."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.concurrency import in_thread
from fleet_provider.model.capacity import Offer
from fleet_provider.model.wording import some
from fleet_provider.planning.launch.mounts import Disks, as_disk, described, disk_sets, volume_faults
from fleet_provider.spec import Backend, CloudSpec


@dataclass(frozen=True)
class MountLimits:
    clouds: Clouds
    spec: CloudSpec
    disks: Disks

    @classmethod
    async def of_volumes(
        cls, clouds: Clouds, spec: CloudSpec, backend: Backend, regions: Sequence[str]
    ) -> "MountLimits":
        """Looks the volumes up, and raises unless the fleet can use them somewhere."""
        disks = {name: as_disk(name, planned, backend) for name, planned in spec.planned_volumes.items()}
        if real := [name for name in spec.volume_ids if name not in disks]:
            disks |= await in_thread(clouds[backend].volumes.find, real, regions)
        if lacking := [name for name in real if name not in disks]:
            account = await in_thread(clouds[backend].account)
            raise FleetError(
                f"The {described(spec, lacking[0])} was not found in {account.id} (looked in "
                f"{some(regions, 4)}). Check its id and the credentials."
            )
        disks = {name: disks[name] for name in spec.volume_ids}
        if faults := list(volume_faults(spec, disks)):
            raise FleetError("\n".join(faults[:10]))
        return cls(clouds, spec, disks)

    @property
    def zone(self) -> str | None:
        return next((disk.zone for disk in self.disks.values()), None)

    @property
    def region(self) -> str | None:
        return next((disk.region for disk in self.disks.values()), None)

    def elsewhere(self, what: str, zones: Collection[str]) -> str:
        volume = described(self.spec, next(iter(self.disks)))
        return (
            f"{what} is in {some(sorted(zones))}, and the {volume} in {self.zone}. A machine can attach only "
            "the volumes of its own zone; a snapshot can fill a new volume there."
        )

    async def faults(self, offers: Iterable[Offer], *, adds_ssds: bool = False) -> dict[Offer, str]:
        """Returns why, for each offer whose machine type does not suit the mounts."""
        if not self.spec.mounts:
            return {}
        offers, sets = list(offers), disk_sets(self.spec, self.disks)
        local = [path for path, mount in self.spec.mounts.items() if mount.kind == "local" and not adds_ssds]

        def fault(offer: Offer) -> str | None:
            volumes, machine = self.clouds[offer.backend].volumes, offer.machine
            if local and not volumes.has_local_ssd(machine, offer.region):
                return f"{machine.name} has no SSDs of its own for {local[0]}, which is `local`."
            return next(filter(None, (volumes.misfit(disks, machine) for disks in sets)), None)

        samples = {(offer.region, offer.machine): offer for offer in offers}
        found = await in_thread(lambda: {kind: fault(offer) for kind, offer in samples.items()})
        return {offer: why for offer in offers if (why := found[offer.region, offer.machine])}
