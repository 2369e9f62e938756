"""Attaches and detaches a fleet's volumes. It never deletes one, and never takes one from a machine."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle.cloud.tracker import ResourceTracker
from fleet_provider.lifecycle.cloud.writer import Writer
from fleet_provider.lifecycle.concurrency import every, in_thread, rounds
from fleet_provider.lifecycle.mounts import formatted_before, set_mounts
from fleet_provider.lifecycle.ssh_access import Ssh
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.resources import Machine
from fleet_provider.model.volumes import Disk
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.launch.mounts import (
    CLOUD_HOLDER,
    Disks,
    described,
    held_by_another,
    holders,
    is_attached,
    node_mounts,
    volumes_of,
)
from fleet_provider.spec import CloudSpec
from fleet_provider.spec.mounts import volume_backend

_AT_ONCE = 16


async def find_volumes(tracker: ResourceTracker, ids: Iterable[str]) -> dict[str, Disk]:
    """Returns those of the volumes that exist where the fleet may run."""
    found: dict[str, Disk] = {}
    wanted = list(dict.fromkeys(ids))
    for scope in tracker.scopes:
        if own := [name for name in wanted if volume_backend(name) == scope.backend]:
            found |= await in_thread(tracker.clouds[scope.backend].volumes.find, own, scope.regions)
    return found


def ended_machines(record: FleetRecord[CloudSpec], tracker: ResourceTracker) -> set[str]:
    """Returns the ids of the fleet's machines that are ending or have ended."""
    known = {*tracker.machines, *(node.instance_id or "" for node in record.nodes)}
    return known - {machine.id for machine in tracker.resources.alive} - tracker.strangers.keys()


async def await_release(writer: Writer, ids: Collection[str]) -> None:
    """Waits until no machine that we ended has one of the volumes, so that they can be used or deleted."""
    limit = writer.latest.spec.timeouts.delete
    async for _ in rounds(limit):
        ended = ended_machines(writer.record, writer.tracker)
        disks = await find_volumes(writer.tracker, ids)
        held = [
            f"{name}: {attachment.machine_id}"
            for name, disk in disks.items()
            for attachment in disk.attachments
            if attachment.machine_id in ended
        ]
        if not held:
            return
        writer.reporter.status("waiting for the volumes to be free")
    raise FleetError(bulleted(f"Still attached after {limit:g} s (`timeouts.delete`):", held))


class NodeVolumes:
    """The volumes that `spec` gives each node, by its number."""

    def __init__(self, writer: Writer, spec: CloudSpec) -> None:
        self._writer, self._tracker, self._spec = writer, writer.tracker, spec
        self.disks: dict[str, Disk] = {}
        """The volumes as they were last seen."""
        self._asked_at: dict[tuple[str, str], float] = {}
        self._stuck_since: dict[str, float] = {}

    async def await_free(self, nums: Iterable[int]) -> Disks:
        """Waits until the volumes of these numbers are free, so that no machine is launched in vain."""
        ids = [name for num in nums for name in volumes_of(self._spec, num)]
        limit = self._spec.timeouts.delete
        async for number in rounds(limit):
            if number:
                self._writer.require_lock()
                await self._tracker.look()
            await self._look(ids)
            if not (reasons := [why for name in ids if (why := self._obstacle(name, None))]):
                return self.disks
            self._writer.reporter.status(f"waiting to launch: {reasons[0]}")
        raise FleetError(bulleted(f"Cannot launch after {limit:g} s (`timeouts.delete`):", reasons))

    async def attach_step(self, machines: Mapping[int, Machine]) -> dict[int, str]:
        """Asks for the volumes that the machines lack. Returns what each of those machines waits for."""
        await self._look([name for num in machines for name in volumes_of(self._spec, num)])

        async def step(num: int) -> str:
            # One after the other, as each takes the machine's next free device.
            reasons = [await self._attach(name, machines[num]) for name in volumes_of(self._spec, num)]
            return next(filter(None, reasons), "")

        return {num: why for num, why in (await every(machines, step, at_once=_AT_ONCE)).items() if why}

    async def attach(self, machines: Mapping[int, Machine]) -> None:
        limit = self._spec.timeouts.ready
        async for _ in rounds(limit):
            if not (waiting := await self.attach_step(machines)):
                return
            self._writer.reporter.status("attaching volumes")
        raise FleetError(bulleted(f"Not attached after {limit:g} s (`timeouts.ready`):", waiting.values()))

    async def detach(self, held: Mapping[str, Machine]) -> None:
        """Detaches each volume from its machine, which has unmounted it or is off."""
        limit = self._spec.timeouts.delete

        async def ask(name: str) -> None:
            await self._writer.fence()
            volumes = self._tracker.clouds[held[name].backend].volumes
            await in_thread(volumes.detach, self.disks[name], held[name])

        async for number in rounds(limit):
            await self._look(held)
            left = [
                name
                for name, machine in held.items()
                if name in self.disks
                and any(at.machine_id == machine.id for at in self.disks[name].attachments)
            ]
            if not left:
                return
            self._writer.reporter.status("detaching volumes")
            if not number:
                await every(left, ask, at_once=_AT_ONCE)
        raise FleetError(bulleted(f"Still attached after {limit:g} s (`timeouts.delete`):", left))

    async def mount(self, ssh: Ssh, logins: Sequence[Endpoint], num: int) -> None:
        """Gives the node all its mounts. Its volumes must have been attached through this object."""
        mounts = node_mounts(self._spec, num, self.disks)
        try:
            formatted = await set_mounts(ssh, self._spec, logins, CLOUD_HOLDER, mounts)
        except FleetError as error:
            with suppress(CloudError):
                await self.mark_formatted(num, formatted_before(error) or ())
            raise
        await self.mark_formatted(num, formatted)

    async def mark_formatted(self, num: int, serials: Collection[str] | None = None) -> None:
        """Ends our right to format that node's volumes: all, or those with these serials.

        Until this is done, a node formats such a volume only if it finds nothing on it.
        """
        for name in volumes_of(self._spec, num):
            disk = self.disks.get(name)
            if disk and disk.is_blank and (serials is None or disk.serial in serials):
                await in_thread(self._tracker.clouds[disk.backend].volumes.mark_formatted, disk)
                self.disks[name] = replace(disk, is_blank=False)

    async def _look(self, ids: Collection[str]) -> None:
        found = await find_volumes(self._tracker, ids)
        for name in ids:
            self.disks.pop(name, None)
        self.disks |= found

    async def _attach(self, name: str, machine: Machine) -> str:
        if why := self._obstacle(name, machine.id):
            return why
        disk, asked_at = self.disks[name], self._asked_at.get((name, machine.id))
        # The first request is made even if the machine has the volume, as the adapter then refuses an
        # attachment that would end with the machine. A list that lags shows nothing of the last request.
        if asked_at is None or (not disk.attachments and time.monotonic() - asked_at > self._tracker.settle):
            await self._writer.fence()
            try:
                await in_thread(self._tracker.clouds[machine.backend].volumes.attach, disk, machine)
            except CloudError as error:
                text = f"The {described(self._spec, name)} could not be attached to {machine.id}. {error}"
                if error.kind in ("permission", "credentials"):
                    raise FleetError(text) from None
                # The machine may have just died, which the next look shows.
                return self._stuck(f"{name} {machine.id}", text)
            self._asked_at[name, machine.id] = time.monotonic()
        return "" if is_attached(disk, machine.id) else f"the {described(self._spec, name)} is being attached"

    def _obstacle(self, name: str, taker: str | None) -> str:
        """Returns why the volume cannot be attached yet. Raises if waiting will not help."""
        disk, volume = self.disks.get(name), described(self._spec, name)
        if disk is None or disk.state in ("deleting", "failed"):
            return self._stuck(name, f"The {volume} is gone, or has failed.")
        if others := holders(disk, {*ended_machines(self._writer.record, self._tracker), taker or ""}):
            return self._stuck(name, held_by_another(self._spec, name, others[0]))
        self._stuck_since.pop(name, None)
        if leaving := [at.machine_id for at in disk.attachments if at.machine_id != taker]:
            return f"the {volume} is not yet free of {leaving[0]}"
        return f"the {volume} is still being made" if disk.state == "creating" else ""

    def _stuck(self, key: str, text: str) -> str:
        """Returns the text, or raises it once a list that lags can no longer be the cause."""
        if time.monotonic() - self._stuck_since.setdefault(key, time.monotonic()) > self._tracker.settle:
            raise FleetError(text)
        return text
