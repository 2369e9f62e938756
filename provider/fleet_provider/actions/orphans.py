"""Lists and deletes orphans: cloud resources that carry our tags and are in no stack."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from fleet_provider.actions.callbacks import Confirm, require_consent
from fleet_provider.actions.census import take_census, warn_of_unread
from fleet_provider.actions.stack_config import stack_config
from fleet_provider.actions.threads import read_in_thread
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.recovery.orphans import Search
from fleet_provider.lifecycle.cloud.teardown import describe
from fleet_provider.lifecycle.concurrency import in_thread
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.volumes.search import snapshots_in, volumes_in
from fleet_provider.model.identity import Ownership
from fleet_provider.model.record import Scope
from fleet_provider.model.volumes import Disk, FinalSnapshot
from fleet_provider.model.wording import bulleted, counted
from fleet_provider.planning.orphans import Census, Orphan, in_a_stack, named, orphans_in
from fleet_provider.planning.preview.hourly_cost import Cost
from fleet_provider.planning.volumes.orphans import OrphanVolume, has_name, orphan_volumes
from fleet_provider.spec import CloudSpec


@dataclass(frozen=True)
class OrphanReport:
    orphans: tuple[tuple[Orphan, Cost], ...]
    searched: tuple[Scope, ...]
    unsearched: Mapping[str, str]
    """The error of each cloud or region that could not be searched."""
    unread_stacks: Mapping[str, str]
    volumes: tuple[tuple[OrphanVolume, float | None], ...] = ()
    """Each with its price for a month."""
    snapshots: tuple[FinalSnapshot, ...] = ()


async def list_orphans(spec: CloudSpec, reporter: Reporter) -> OrphanReport:
    """Searches the clouds and regions that `spec` allows."""
    search, census, found, disks = await _find(spec, reporter)
    priced = [(orphan, await search.cost(orphan)) for orphan in found]
    volumes = [
        (orphan, await in_thread(search.clouds[orphan.disk.backend].volumes.monthly_price, orphan.disk))
        for orphan in orphan_volumes(disks, census)
    ]
    snapshots, failures = await snapshots_in(search.clouds, search.scopes)
    for place, why in failures.items():
        reporter.warn(f"Could not search {place}. {why}")
    snapshots.sort(key=lambda snapshot: (snapshot.ownership.fleet, str(snapshot.created_at)))
    unsearched = {**search.unsearched, **failures}
    return OrphanReport(
        tuple(priced), search.scopes, unsearched, census.unread, tuple(volumes), tuple(snapshots)
    )


async def delete_orphans(
    spec: CloudSpec,
    names: Sequence[str],
    reporter: Reporter,
    confirm: Confirm | None,
    on_deleted: Callable[[Ownership], None],
    *,
    force: bool,
) -> tuple[Ownership, ...]:
    """Deletes the orphans with these names or ids. `on_deleted` hears of each, as a later one may fail."""
    search, census, found, disks = await _find(spec, reporter)
    fleets = {name for ownership in search.seen.ownerships for name in (ownership.fleet, ownership.id)}
    for name in names:
        if name not in fleets and any(has_name(disk, name) for disk in disks):
            raise FleetError(f"{name} is a volume. To delete it: pulumi-fleet storage delete {name}")
    chosen = list(dict.fromkeys(named(name, found, search.seen, census) for name in names))
    for orphan in chosen:
        await _check(search, census, orphan, reporter, force=force, asks=confirm is not None)
    for orphan in chosen:
        heading = f"This deletes {orphan.ownership.fleet}, of {orphan.ownership.owner}, and its boot disks:"
        reporter.warn(bulleted(heading, describe(orphan.resources)))
    require_consent(confirm, f"Delete {counted(len(chosen), 'fleet')}?")
    # A stack may have saved one of them while we waited.
    census = await read_in_thread(take_census)
    ownerships = tuple(orphan.ownership for orphan in chosen)
    if saved := [in_a_stack(ownership, census) for ownership in ownerships if ownership.id in census.stacks]:
        raise FleetError("\n".join(saved))
    for orphan in chosen:
        reporter.status(f"deleting {orphan.ownership.fleet}")
        await search.delete(orphan, reporter, force=force)
        on_deleted(orphan.ownership)
    return ownerships


async def _find(spec: CloudSpec, reporter: Reporter) -> tuple[Search, Census, list[Orphan], list[Disk]]:
    config = await stack_config(None, reporter)
    # Search the clouds before the stacks, so that a create which ends meanwhile is found in its stack.
    began, search = time.time(), await Search.run(spec, config)
    disks, unsearched = await volumes_in(search.clouds, search.scopes)
    search = replace(search, unsearched=search.unsearched | unsearched)
    reporter.status("reading the stacks")
    census = await read_in_thread(take_census)
    for place, why in search.unsearched.items():
        reporter.warn(f"Could not search {place}. {why}")
    warn_of_unread(census, reporter)
    return search, census, orphans_in(search.seen, census, began, spec.timeouts.takeover), disks


async def _check(
    search: Search, census: Census, orphan: Orphan, reporter: Reporter, *, force: bool, asks: bool
) -> None:
    """Raises if the orphan may be in a stack or in use. With `force`, it only warns of use."""
    name, override = orphan.ownership.fleet, "Nothing was deleted. To go ahead regardless, add --force."
    if census.may_hide(orphan.ownership) and not force:
        raise FleetError(f"{name} may be in a stack that could not be read. {override}")
    reporter.status(f"looking at {name}")
    use = await search.examine(orphan, reporter)
    if use.in_use and not force:
        raise FleetError(bulleted("These nodes are in use:", use.in_use, override))
    if use.in_use:
        reporter.warn(bulleted("These nodes are in use:", use.in_use))
    if unchecked := use.unseen + use.dead:
        heading = "Cannot tell whether these nodes are in use:"
        remedy = "To have them checked, give --identity-file, and perhaps --user."
        # It may be a live fleet from another backend, and under --yes nobody reads a warning in time.
        if use.unseen and not (asks or force or orphan.status == "unfinished"):
            raise FleetError(bulleted(heading, unchecked, f"{remedy}\n{override}", most=5))
        reporter.warn(bulleted(heading, unchecked, remedy, most=5))
