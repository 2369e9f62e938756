"""Changes the mounts of cloud nodes that stay, and puts back those that a node lacks."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.lifecycle import in_use_check
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud.in_use import logins_of
from fleet_provider.lifecycle.cloud.offers import find_mount_limits
from fleet_provider.lifecycle.cloud.tracker import ResourceTracker
from fleet_provider.lifecycle.cloud.volumes import NodeVolumes, ended_machines, find_volumes
from fleet_provider.lifecycle.cloud.writer import Writer
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.mounts import (
    LACKING,
    check_mounts,
    refusal_under_work,
    set_mounts,
    without_jobs,
)
from fleet_provider.lifecycle.ssh_access import Ssh
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.resources import Machine
from fleet_provider.model.wording import bulleted, some
from fleet_provider.planning.in_place import NEEDS_SSH, loses_a_mount, mounts_differ, unchanged_paths
from fleet_provider.planning.launch.mounts import (
    CLOUD_HOLDER,
    Disks,
    held_by_another,
    holders,
    is_attached,
    node_mounts,
    numbers_with_volumes,
    required_backend,
    volumes_of,
)
from fleet_provider.spec import CloudSpec


class MountChange:
    """Takes the `staying` nodes of `record` to the mounts of `desired`."""

    def __init__(
        self,
        ssh: Ssh,
        tracker: ResourceTracker,
        record: FleetRecord[CloudSpec],
        desired: DesiredFleet[CloudSpec],
        staying: Sequence[Node],
        *,
        again: bool,
        tried: Collection[str] = (),
    ) -> None:
        """With `again`, every node is seen to. `tried` has the volumes of updates that did not finish."""
        self._ssh, self._tracker, self._record = ssh, tracker, record
        self._old, self._new = old, new = record.spec, desired.spec
        self._staying = {record.name_of(node): node for node in staying}
        self._changed = [name for name, node in self._staying.items() if mounts_differ(old, new, node.num)]
        self._due = [
            name
            for name, node in self._staying.items()
            if again or node.needs_repair or name in self._changed or old.job_dir != new.job_dir
        ]
        self.volumes = [*old.volume_ids, *tried]
        """The volumes that are ours to detach. `check` adds the new ones that no machine has."""
        running = {name: node for name, node in self._staying.items() if node.is_running and node.hostname}
        logins = logins_of(record, desired, list(running.values()), record.present)
        self._logins = {name: logins[node.instance_id or ""] for name, node in running.items()}

    async def check(self, checks: Checks) -> None:
        if self._old.mounts == self._new.mounts:
            return
        disks = await self._check_places(checks)
        if self._changed and self._new.readiness == "cloud":
            checks.problems.append(NEEDS_SSH)
        if checks.problems:
            return
        seen = await in_use_check.look_for_work(self._ssh, self._losers, None)
        if text := refusal_under_work(self._new, seen):
            checks.problems.append(text)
        silent = {use.node: use.silent for use in seen if use.silent}
        leaving = self._leaving(self._new, await find_volumes(self._tracker, self.volumes))
        if stuck := [name for name in dict.fromkeys(leaving.values()) if name in silent]:
            checks.problems.append(self._cannot_unmount({name: silent[name] for name in stuck}))
        asked = {
            name: self._logins[name] for name in self._changed if self._is_up(name) and name not in silent
        }
        wanted = {name: node_mounts(self._new, self._staying[name].num, disks) for name in asked}
        await check_mounts(self._ssh, self._new, asked, wanted, checks)

    async def apply(self, writer: Writer) -> tuple[set[int], set[int]]:
        """Returns the numbers of the nodes that got their mounts, and of those that must get them later."""
        if not self._due or self._new.readiness == "cloud":
            return set(), set()
        async with without_jobs(self._ssh, self._new, self._losers, None, writer.closer_prefix):
            try:
                failures = await self._reach(writer, self._new)
                if refused := [
                    str(error)
                    for name, error in failures.items()
                    if name in self._changed and not in_use_check.is_silence(error)
                ]:
                    raise FleetError(bulleted("The mounts could not be changed:", refused))
            except FleetError:
                if self._changed:
                    writer.reporter.status("putting the former mounts back")
                    with suppress(FleetError):
                        await self._reach(writer, self._old)
                raise
        if not self._old.mounts and not self._new.mounts:
            return set(), set()
        if failures:
            writer.reporter.warn(bulleted(LACKING, map(str, failures.values())))
        done = {name for name in self._due if self._is_up(name) and name not in failures}
        # A node whose launch is unfinished gets its mounts when that is finished.
        later = {name for name in self._due if name not in done and self._staying[name].prepared}
        return {self._staying[name].num for name in done}, {self._staying[name].num for name in later}

    async def _check_places(self, checks: Checks) -> Disks:
        """Checks that each node can have its new mounts where it is. Returns the volumes."""
        spec, nodes = self._new, self._staying
        limits = await find_mount_limits(self._tracker.clouds, spec, self._record.scopes)
        backend, count = required_backend(spec), numbers_with_volumes(spec)
        offers = {name: node.offer for name, node in nodes.items() if node.offer}
        if far := {name: offer for name, offer in offers.items() if backend not in (None, offer.backend)}:
            checks.problems.append(f"`mounts` needs nodes on {backend}, unlike {some(far)}.")
        elif far := {name: offer for name, offer in offers.items() if limits.zone not in (None, offer.zone)}:
            checks.problems.append(limits.elsewhere(some(far), {offer.zone for offer in far.values()}))
        else:
            adds_ssds = bool(self._record.reservation and self._record.reservation.has_local_ssd)
            checks.problems += (await limits.faults(offers.values(), adds_ssds=adds_ssds)).values()
        checks.problems += [
            f"{name} would have no volume, as the list goes by number from 0. End it first: "
            f"pulumi-fleet remove {self._record.name}:{node.num}"
            for name, node in nodes.items()
            if count is not None and node.num >= count
        ]
        self._check_new_volumes(limits.disks, checks)
        return limits.disks

    def _check_new_volumes(self, disks: Disks, checks: Checks) -> None:
        """Someone may have attached one to a node by hand. It then stays there, whatever happens."""
        spec, ended = self._new, ended_machines(self._record, self._tracker)
        takers = {
            name: node.instance_id or ""
            for node in self._staying.values()
            for name in volumes_of(spec, node.num)
        }
        for name in disks.keys() - {*self.volumes, *spec.planned_volumes}:
            others = holders(disks[name], {*ended, takers.get(name, "")})
            checks.problems += [held_by_another(spec, name, holder) for holder in others]
            if not holders(disks[name], ended):
                self.volumes.append(name)

    async def _reach(self, writer: Writer, spec: CloudSpec) -> dict[str, FleetError]:
        """Gives the nodes the mounts of `spec`. Returns the failures of the last step, by node name."""
        volumes = NodeVolumes(writer, spec)
        disks = await find_volumes(self._tracker, [*self.volumes, *spec.volume_ids])
        if leaving := self._leaving(spec, disks):

            async def let_go(name: str) -> None:
                node = self._staying[name]
                kept = {key: disk for key, disk in disks.items() if is_attached(disk, node.instance_id)}
                paths = unchanged_paths(self._old, self._new, node.num)
                mounts = [mount for mount in node_mounts(spec, node.num, kept) if mount.path in paths]
                await set_mounts(self._ssh, spec, self._logins[name], CLOUD_HOLDER, mounts)

            names = list(dict.fromkeys(leaving.values()))
            _, failures = await each([name for name in names if name in self._logins], let_go)
            busy = [name for name in names if name not in self._logins and not self._is_off(name)]
            if stuck := {**dict.fromkeys(busy, "it is starting or stopping"), **failures}:
                raise FleetError(self._cannot_unmount(stuck))
            await volumes.detach({volume: self._machine(name) for volume, name in leaving.items()})
        up = [name for name in self._due if self._is_up(name)]
        off = [name for name in self._due if self._is_off(name)]
        await volumes.attach({self._staying[name].num: self._machine(name) for name in (*up, *off)})
        if spec.mounts:
            writer.reporter.status("mounting")
        _, failures = await each(
            up, lambda name: volumes.mount(self._ssh, self._logins[name], self._staying[name].num)
        )
        return failures

    @property
    def _losers(self) -> dict[str, list[Endpoint]]:
        return {
            name: self._logins[name]
            for name in self._changed
            if self._is_up(name) and loses_a_mount(self._old, self._new, self._staying[name].num)
        }

    def _leaving(self, spec: CloudSpec, disks: Disks) -> dict[str, str]:
        """Returns the node of each volume that is attached where `spec` does not put it."""
        names = {node.instance_id: name for name, node in self._staying.items()}
        return {
            volume: name
            for volume, disk in disks.items()
            if volume in self.volumes
            for held in disk.attachments
            if (name := names.get(held.machine_id))
            and volume not in volumes_of(spec, self._staying[name].num)
        }

    def _cannot_unmount(self, causes: Mapping[str, object]) -> str:
        return bulleted(
            "A volume is detached only once it is unmounted, and these nodes cannot unmount theirs:",
            (f"{name}: {cause}" for name, cause in causes.items()),
            "Try again later, or stop the node with `pulumi-fleet stop`.",
        )

    def _machine(self, name: str) -> Machine:
        return self._tracker.machines[self._staying[name].instance_id or ""]

    def _is_up(self, name: str) -> bool:
        node = self._staying[name]
        machine = self._tracker.machines.get(node.instance_id or "")
        return name in self._logins and node.prepared and machine is not None and machine.state == "running"

    def _is_off(self, name: str) -> bool:
        machine = self._tracker.machines.get(self._staying[name].instance_id or "")
        return machine is not None and machine.state == "stopped" and not machine.is_stopping
