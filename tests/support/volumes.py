"""Drives an adapter's volumes one step at a time, and waits for each to end."""

from dataclasses import dataclass, replace

from fleet_provider.model.identity import Ownership
from fleet_provider.model.volumes import Attachment, DiskRequest
from tests.support.cloud_driver import Driver
from tests.support.polling import eventually

DATA = Ownership("data", "00112233445566aa", "cccccccccccccccc", "acme/ml/dev/data")
COPY = Ownership("copy", "ffeeddccbbaa9988", "dddddddddddddddd", "acme/ml/dev/copy")
ATTEMPT = "0a0b0c0d0e0f0001"
# The drivers' own machine types take these.
TYPES = {"aws": "gp3", "gcp": "pd-balanced"}


@dataclass(frozen=True)
class VolumeDriver:
    fleet: Driver

    @property
    def api(self):
        return self.fleet.cloud.volumes

    def request(self, ownership=DATA, **changes):
        return replace(
            DiskRequest(ownership, self.fleet.zone, TYPES[self.fleet.cloud.backend], 20), **changes
        )

    def read(self, reference):
        return self.api.find([reference], [self.fleet.region]).get(reference)

    def until(self, disk, holds):
        return eventually(lambda: (found := self.read(disk.id)) and holds(found) and found)

    def make(self, ownership=DATA, **changes):
        return self.until(self.api.create(self.request(ownership, **changes)), lambda d: d.state == "ready")

    def attach(self, disk, machine):
        self.api.attach(disk, machine)
        return self.until(disk, lambda d: d.attachments == (Attachment(machine.id, "attached"),))

    def detach(self, disk, machine):
        self.api.detach(disk, machine)
        return self.until(disk, lambda d: not d.attachments)

    def snapshot(self, disk, attempt=ATTEMPT):
        name = self.api.final_snapshot(disk, attempt).id
        return eventually(lambda: (s := self.api.snapshot(name, disk.region)).state != "pending" and s)

    def delete(self, disk):
        self.api.delete(disk)
        eventually(lambda: self.read(disk.id) is None)
