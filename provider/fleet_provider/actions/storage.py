"""Lists volumes and mounts, and deletes a volume that no stack lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fleet_provider.actions.callbacks import Confirm, require_consent
from fleet_provider.actions.census import take_census, warn_of_unread
from fleet_provider.actions.saved_volumes import saved_volumes
from fleet_provider.actions.source import FleetSource
from fleet_provider.actions.stack_config import stack_config
from fleet_provider.actions.threads import read_in_thread
from fleet_provider.engine.credentials import StackSettings
from fleet_provider.engine.saved_volumes import reachable
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.recovery.orphans import searchable
from fleet_provider.lifecycle.concurrency import each, in_thread
from fleet_provider.lifecycle.observe import look_at_all
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store import journal
from fleet_provider.lifecycle.volumes.account import VolumeAccount, watch
from fleet_provider.lifecycle.volumes.delete import outcome, retire
from fleet_provider.lifecycle.volumes.search import volumes_in
from fleet_provider.model.backends import backend_of_volume
from fleet_provider.model.record import FleetRecord, is_cloud
from fleet_provider.model.volume_record import VolumeRecord
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.journal.volume_entries import orphan_deleted
from fleet_provider.planning.volumes import listing
from fleet_provider.planning.volumes.listing import ListedMount, ListedVolume
from fleet_provider.planning.volumes.orphans import named_volume, require_deletable
from fleet_provider.planning.volumes.plans import described
from fleet_provider.spec import CloudSpec, Spec
from fleet_provider.spec.volume import VolumeTimeouts


@dataclass(frozen=True)
class StorageReport:
    volumes: tuple[ListedVolume, ...]
    mounts: tuple[ListedMount, ...]
    unread: Mapping[str, str]
    """The error of each stack or resource that could not be read."""


@dataclass(frozen=True)
class DeletedVolume:
    name: str
    id: str
    final_snapshot: str | None


async def list_storage(source: FleetSource, reporter: Reporter) -> StorageReport:
    """Lists the stack's Volumes, any other volume that its fleets mount, and all their mounts."""
    fleets, unread = await source.read(None, reporter)
    records, damaged = await saved_volumes(source)
    for part in damaged.keys() - unread.keys():
        reporter.warn(f"{part} is left out. {damaged[part]}")
    reporter.status("looking at the nodes")
    seen = await look_at_all([fleet.record for fleet in fleets if fleet.record.spec.mounts], reporter)
    mounts = [mount for observation in seen for mount in listing.mounts_of(observation)]
    reporter.status("asking the clouds")
    volumes = await _declared(records, reporter)
    for observation in seen:
        volumes += await _mounted(observation.record, volumes, reporter)
    used = tuple(listing.with_use(volume, seen) for volume in volumes)
    return StorageReport(used, tuple(mounts), unread | damaged)


async def _declared(records: Sequence[VolumeRecord], reporter: Reporter) -> list[ListedVolume]:
    settings = StackSettings()

    async def look(at: int) -> ListedVolume:
        account = await VolumeAccount.of(await reachable(records[at], settings, reporter, hints=True))
        disk = await watch(account.volumes, records[at], 0, bool)
        return listing.of_record(await account.updated(records[at], disk) if disk else records[at], disk)

    found, failures = await each(range(len(records)), look, at_once=8)
    for at, error in failures.items():
        reporter.warn(f"Could not ask the cloud about {records[at].name}, so it is shown as saved. {error}")
        found[at] = replace(listing.of_record(records[at], None), status="unknown")
    return [found[at] for at in sorted(found)]


async def _mounted(
    fleet: FleetRecord[Spec], known: Sequence[ListedVolume], reporter: Reporter
) -> list[ListedVolume]:
    """Returns the volumes that the fleet mounts, and that are not among those `known`."""
    if not is_cloud(fleet):
        return []
    clouds, wanted, found = Clouds(fleet.spec, fleet.desired.config), listing.unlisted(fleet, known), []
    for scope in fleet.scopes:
        if references := [one for one in wanted if backend_of_volume(one) == scope.backend]:
            try:
                await clouds.verify([scope], fleet.name)
                volumes = clouds[scope.backend].volumes
                for disk in (await in_thread(volumes.find, references, scope.regions)).values():
                    found.append(listing.of_disk(disk, fleet, await in_thread(volumes.monthly_price, disk)))
            except FleetError as error:
                reporter.warn(f"Could not ask the cloud about the volumes of {fleet.name}. {error}")
    return found


async def delete_volume(
    spec: CloudSpec,
    name: str,
    reporter: Reporter,
    confirm: Confirm | None,
    *,
    final_snapshot: bool,
    force: bool,
) -> DeletedVolume:
    """Deletes the volume with this name or id. `spec` says which clouds and regions to search."""
    clouds = Clouds(spec, await stack_config(None, reporter))
    scopes, closed = await searchable(clouds, spec)
    disks, unsearched = await volumes_in(clouds, scopes)
    if (failures := closed | unsearched) and not disks:
        lines = (f"{place}: {why}" for place, why in failures.items())
        raise FleetError(
            bulleted(f"No volume named {name} was found, but these could not be searched:", lines)
        )
    for place, why in failures.items():
        reporter.warn(f"Could not search {place}. {why}")
    reporter.status("reading the stacks")
    census = await read_in_thread(take_census)
    warn_of_unread(census, reporter)
    disk = named_volume(name, disks, census)
    require_deletable(disk, census, force=force)
    assert disk.ownership
    name, volumes = disk.ownership.fleet, clouds[disk.backend].volumes
    data = (
        "A final snapshot keeps its data." if final_snapshot else "Its data is lost, with no final snapshot."
    )
    reporter.warn(f"This deletes {name}, of {disk.ownership.owner}: {disk.id}, {described(disk)}. {data}")
    require_consent(confirm, f"Delete {name}?")
    # A stack may have taken it while we waited.
    census, latest = await read_in_thread(take_census), await watch(volumes, disk, 0, bool)
    if latest is None or latest.ownership != disk.ownership:
        raise FleetError(f"Another run has {'taken over' if latest else 'deleted'} {name} meanwhile.")
    require_deletable(latest, census, force=force)
    snapshot = await retire(volumes, latest, VolumeTimeouts(), reporter, keep=final_snapshot)
    journal.write(lambda builder: [orphan_deleted(disk, builder.now, builder.by, outcome(snapshot))])
    return DeletedVolume(name, disk.id, snapshot)
