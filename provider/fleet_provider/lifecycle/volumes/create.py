"""Plans and makes a volume, or takes over the one that an interrupted create left."""

import secrets
from contextlib import suppress
from dataclasses import dataclass, replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import in_thread, now, rounds
from fleet_provider.lifecycle.reporter import Reporter, Silent
from fleet_provider.lifecycle.store import journal
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.lifecycle.volumes.account import VolumeAccount, watch
from fleet_provider.lifecycle.volumes.delete import remove
from fleet_provider.lifecycle.volumes.update import grow
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.volume_record import DesiredVolume, VolumeRecord
from fleet_provider.model.volumes import Disk, DiskRequest
from fleet_provider.model.wording import bulleted
from fleet_provider.model.zones import region_of
from fleet_provider.planning.journal.volume_entries import CREATED, volume_entry
from fleet_provider.planning.preview.hourly_cost import Cost
from fleet_provider.planning.preview.plan import Plan
from fleet_provider.planning.volumes.changes import mismatches, resized, size_text
from fleet_provider.planning.volumes.plans import described, monthly
from fleet_provider.planning.volumes.takeover import contents_digest, to_take_over
from fleet_provider.spec.scalars import duration_text


async def plan_create(desired: DesiredVolume) -> Plan:
    plan, checks = Plan(desired.name, "create", cost_after=Cost(None)), Checks()
    if desired.spec.preflight == "off":
        return plan
    with checks.asking():
        creation = _Creation(desired, await VolumeAccount.for_new(desired), Silent())
        volumes = creation.account.volumes
        if disk := await creation.found():
            record = await creation.account.recorded(desired, disk, "")
            checks.problems += mismatches(record) if desired.spec.volume_id else ()
            after = resized(record, desired)
            grown = replace(disk, size_gb=after.size_gb, iops=after.iops, throughput=after.throughput)
            verb = "uses" if desired.spec.volume_id else "takes over"
            checks.notes.append(f"it {verb} {disk.id}, {described(disk)}")
            checks.notes += [f"it grows to {size_text(after.size_gb)}"] * (after.size_gb > disk.size_gb)
            price = await in_thread(volumes.monthly_price, grown)
            plan = replace(plan, cost_before=monthly(record.price_per_month), cost_after=monthly(price))
        else:
            request = await creation.request()
            source = f"from {request.snapshot}" if request.snapshot else "empty"
            checks.notes.append(f"it is {described(request)}, {source}")
            checks.problems += await in_thread(volumes.check, request)
            plan = replace(plan, cost_after=monthly(await in_thread(volumes.monthly_price, request)))
    notes, problems, unchecked = map(tuple, (checks.notes, checks.problems, checks.unchecked))
    return replace(plan, notes=notes, problems=problems, unchecked=unchecked)


async def create(desired: DesiredVolume, reporter: Reporter) -> VolumeRecord:
    account = await VolumeAccount.for_new(desired)
    creation = _Creation(desired, account, reporter)
    disk = await creation.found(patiently=True)
    if disk and desired.spec.volume_id:
        record = await account.recorded(desired, disk, "")
        if problems := mismatches(record):
            raise FleetError(bulleted(f"Cannot use {disk.id}:", problems))
        return await grow(account, record, disk, reporter)
    record = await (creation.take_over(disk) if disk else creation.make())
    creation.note.end()
    journal.write(lambda builder: [volume_entry(record, CREATED, now(), builder.by)])
    return record


@dataclass(frozen=True)
class _Creation:
    desired: DesiredVolume
    account: VolumeAccount
    reporter: Reporter

    @property
    def note(self) -> Pending:
        return Pending(f"volume-{self.desired.owner.key}")

    @property
    def zone(self) -> str:
        assert self.desired.spec.availability_zone
        return self.desired.spec.availability_zone

    async def found(self, *, patiently: bool = False) -> Disk | None:
        """Returns the volume to use in place of a new one, if there is one."""
        desired, attempts = self.desired, self.note.attempts()
        if desired.spec.volume_id:
            return await self.account.existing(desired)
        was_interrupted = attempts is not None and attempts.digests == (contents_digest(desired),)
        if attempts and patiently:
            self.reporter.status("looking for the volume that an interrupted create may have made")
        # What the interrupted create asked for may not be listed yet.
        async for _ in rounds(desired.spec.timeouts.settle if attempts and patiently else 0):
            if namesakes := await self._namesakes():
                break
        return to_take_over(desired, namesakes, was_interrupted=was_interrupted)

    async def request(self) -> DiskRequest:
        spec, size = self.desired.spec, self.desired.spec.size
        if spec.snapshot:
            region = region_of(self.zone)
            snapshot = await in_thread(self.account.volumes.snapshot, spec.snapshot, region)
            if snapshot is None:
                raise FleetError(f"There is no snapshot {spec.snapshot} for {region} in {self.account.id}.")
            if snapshot.state != "ready":
                raise FleetError(f"The snapshot {spec.snapshot} is {snapshot.state}, so it cannot be used.")
            if (size := size or snapshot.size_gb) < snapshot.size_gb:
                raise FleetError(f"`size` must be at least the snapshot's {size_text(snapshot.size_gb)}.")
        assert size
        return DiskRequest(
            ownership=self.desired.ownership(secrets.token_hex(8)),
            zone=self.zone,
            type=self.desired.disk_type,
            size_gb=size,
            snapshot=spec.snapshot,
            iops=spec.iops,
            throughput=spec.throughput,
            kms_key=spec.kms_key,
            tags=self.desired.tags,
        )

    async def make(self) -> VolumeRecord:
        request, disk = await self.request(), None
        self.note.end()
        self.note.begin([contents_digest(self.desired)])
        self.reporter.status(f"making {described(request)}")
        try:
            disk = await in_thread(self.account.volumes.create, request)
            return await self.account.recorded(self.desired, await self._ready(disk), request.ownership.id)
        except BaseException as error:
            is_refused = isinstance(error, CloudError) and error.kind != "transient"
            await self._roll_back(request, disk, is_refused=is_refused)
            raise

    async def take_over(self, disk: Disk) -> VolumeRecord:
        """Gives the volume a new id in its tags, so that no other state's delete removes it."""
        desired, create_id = self.desired, secrets.token_hex(8)
        disk = await self._ready(disk)
        await in_thread(self.account.volumes.retag, disk, desired.ownership(create_id), desired.tags, ())
        self.reporter.warn(f"{disk.id} exists already, so it is taken over and no new volume is made.")
        record = await self.account.recorded(desired, disk, create_id)
        return await grow(self.account, record, disk, self.reporter)

    async def _namesakes(self) -> tuple[Disk, ...]:
        return await in_thread(self.account.volumes.list_ours, [region_of(self.zone)], self.desired.name)

    async def _ready(self, disk: Disk) -> Disk:
        volumes, limits = self.account.volumes, self.desired.spec.timeouts
        seen = await watch(volumes, disk, limits.settle, bool)
        if seen and seen.state == "creating":
            seen = await watch(volumes, disk, limits.ready, lambda last: not last or last.state != "creating")
        if seen and seen.state == "ready":
            return seen
        if seen and seen.state == "creating":
            raise FleetError(f"{disk.id} was not ready in {duration_text(limits.ready)} (`timeouts.ready`).")
        hint = " Check that `kms_key` is enabled, and that you may use it." * bool(self.desired.spec.kms_key)
        raise FleetError(f"The cloud failed to make {disk.id}.{hint}")

    async def _roll_back(self, request: DiskRequest, disk: Disk | None, *, is_refused: bool) -> None:
        """Removes what this request made. If that is not sure, the note stays for the next create."""
        limit = self.desired.spec.timeouts.delete
        with suppress(FleetError):
            listed = [disk] if disk else await self._namesakes()
            made = [one for one in listed if one.ownership and one.ownership.id == request.ownership.id]
            for one in made:
                await remove(self.account.volumes, one, limit)
            # Only after a refusal does an empty list prove that nothing was made.
            if made or is_refused:
                self.note.end()
                return
        self.reporter.warn(
            f"A volume named {self.desired.name} may be left. The next `pulumi up` takes it over, and "
            "`pulumi-fleet orphans` finds it."
        )
