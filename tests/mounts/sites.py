"""A cloud of the sandbox with volumes, and a fleet that mounts them."""

import asyncio

from fleet_provider.lifecycle.cloud.resize import grow
from tests.lifecycle.cloud.seen import SMALL, ZONES
from tests.support.cloud_driver import new_driver
from tests.support.deployment import Deployment, Transcript
from tests.support.volumes import DATA, TYPES, VolumeDriver

PATIENT = {"ready": 60, "connect": 30, "probe": 60}


class Site:
    def __init__(self, sandbox, backend):
        self.sandbox, self.backend, self.cloud = sandbox, backend, getattr(sandbox, backend)
        self.driver, self.fleet, self._made = VolumeDriver(new_driver(backend)), Deployment(), 0
        # Not the zone that a fleet would choose by itself.
        self.zone = ZONES[backend][1]

    def blank(self, **changes):
        """A volume as a `Volume` makes it."""
        self._made += 1
        owner = type(DATA)(f"data{self._made}", f"{self._made:016x}", DATA.owner_key, DATA.owner)
        return self.driver.make(owner, **{"zone": self.zone} | changes).id

    def foreign(self, zone=None):
        """Another tool's volume, with a file system."""
        name = self.cloud.add_volume(zone or self.zone, type=TYPES[self.backend])
        self.volume(name).data.format()
        return name

    def fields(self, mounts, **more):
        fields = {"instance_types": [SMALL[self.backend]], "nodes": 1, "mounts": mounts}
        return fields | more | {"timeouts": PATIENT | more.get("timeouts", {})}

    def volume(self, name):
        return next(volume for volume in self.cloud.volumes() if volume.id == name)

    def holder(self, name):
        """The number of the node that has the volume, or None if it is free."""
        machine = self.volume(name).machine
        return machine and {node.instance_id: node.num for node in self.fleet.record.present}[machine]

    def machine(self, num=0):
        return next(node.instance_id for node in self.fleet.record.nodes if node.num == num)

    def guest(self, num=0):
        return self.sandbox.guests[self.machine(num)]

    def folder(self, path, num=0):
        assert self.guest(num).storage.is_mounted(path)
        return self.guest(num).storage.folder(path)

    def lose(self, num=0):
        (self.cloud.terminate_instance if self.backend == "aws" else self.cloud.delete_instance)(
            self.machine(num)
        )

    def grow(self, count):
        return asyncio.run(grow(self.fleet.record, count, Transcript(), lambda _: True))
