"""Reads events and costs from the journal, after adding the starts and stops that the clouds report."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from fleet_provider.actions.saved_volumes import saved_volumes
from fleet_provider.actions.source import FleetSource
from fleet_provider.actions.threads import read_in_thread
from fleet_provider.engine.credentials import stack_of
from fleet_provider.engine.pulumi_cli.stacks import spellings
from fleet_provider.errors import FleetError, NoSuchTarget
from fleet_provider.lifecycle.cloud.power.sync_journal import catch_up
from fleet_provider.lifecycle.concurrency import each, now
from fleet_provider.lifecycle.reporter import Reporter, Silent
from fleet_provider.lifecycle.store import journal
from fleet_provider.model.record import FleetRecord, is_cloud
from fleet_provider.model.wording import some
from fleet_provider.planning.journal.entries import JournalEntry, without_repeats
from fleet_provider.planning.journal.spend import FleetSpend, VolumeSpend, spending, volume_spending
from fleet_provider.planning.journal.volume_entries import handovers, unrecorded
from fleet_provider.planning.nodes.names import split_target
from fleet_provider.spec import Spec


@dataclass(frozen=True)
class CostEstimate:
    fleets: tuple[FleetSpend, ...]
    since: datetime
    until: datetime
    volumes: tuple[VolumeSpend, ...] = ()


async def list_events(
    source: FleetSource,
    target: str | None,
    reporter: Reporter,
    *,
    days: int,
    all_projects: bool,
    cached: bool,
) -> tuple[JournalEntry, ...]:
    name, num = split_target(target) if target else (None, None)
    try:
        entries = await _entries(source, name, reporter, all_projects=all_projects, cached=cached)
    except NoSuchTarget as error:
        if all_projects or not target:
            raise
        # The journal comes first, since it also knows the fleets that are gone.
        try:
            fleet, num = await source.find(target, Silent())
        except NoSuchTarget:
            raise error from None
        name = f"{stack_of(fleet.record.desired.owner)}/{fleet.record.name}"
        entries = await _entries(source, name, reporter, all_projects=False, cached=cached)
    since = now() - timedelta(days=days)
    return tuple(entry for entry in entries if entry.time >= since and num in (None, entry.node))


async def estimate_cost(
    source: FleetSource, name: str | None, reporter: Reporter, *, days: int, all_projects: bool, cached: bool
) -> CostEstimate:
    entries = await _entries(source, name, reporter, all_projects=all_projects, cached=cached)
    until = now()
    since = until - timedelta(days=days)
    fleets, volumes = spending(entries, since, until), volume_spending(entries, since, until)
    return CostEstimate(tuple(fleets), since, until, tuple(volumes))


async def _entries(
    source: FleetSource, name: str | None, reporter: Reporter, *, all_projects: bool, cached: bool
) -> list[JournalEntry]:
    """Returns the entries of the chosen stacks and fleet, in order of time and without repeats."""
    if sum(map(bool, (source.stack, source.all_stacks, source.from_file, all_projects))) > 1:
        raise FleetError("Give only one of --stack, --all-stacks, --all-projects and --from.")
    found = await read_in_thread(journal.read)
    for fault in found.faults:
        reporter.warn(fault)
    entries = list(found.entries)
    records: list[FleetRecord[Spec]] = []
    if not all_projects:
        records, stacks = await _fleets_and_stacks(source, entries, reporter, cached=cached)
        records = [record for record in records if name is None or _has_name(record, name)]
        if not cached:
            reporter.status("asking the clouds for starts and stops")
            entries += await _new_entries(records, entries, reporter)
            # Reading the fleets has warned of a stack that cannot be read.
            with suppress(FleetError):
                entries += list(unrecorded((await saved_volumes(source))[0], entries))
    entries += list(handovers(entries))
    # Drop repeats before choosing by stack, because another stack may have adopted a machine.
    entries = [entry for entry in without_repeats(entries) if all_projects or entry.stack in stacks]
    if name is None:
        return entries
    # The journal does not hold a name that is secret, so match such a fleet by its resource.
    resources = {(stack_of(record.desired.owner), record.desired.owner.resource) for record in records}
    named = [
        entry
        for entry in entries
        if name in _names(entry.fleet, entry.resource, entry.stack)
        or (entry.fleet == entry.resource and (entry.stack, entry.resource) in resources)
    ]
    if not named and not resources:
        known = some(dict.fromkeys(entry.fleet for entry in entries)) or "none"
        raise NoSuchTarget(f"The journal in {journal.folder()} has no fleet named {name}. It has: {known}.")
    return named


async def _fleets_and_stacks(
    source: FleetSource, entries: Sequence[JournalEntry], reporter: Reporter, *, cached: bool
) -> tuple[list[FleetRecord[Spec]], Collection[str]]:
    """Returns the fleets that still exist, and the chosen stacks, which may be gone or empty."""
    if source.from_file:
        records = [fleet.record for fleet in await source.fleets(None, reporter)]
        return records, await source.stack_names()
    try:
        existing = await source.stack_names()
        # Only the journal still knows a stack that was removed.
        is_complete = existing and not source.all_stacks
        stacks = existing if is_complete else await source.stack_names(entry.stack for entry in entries)
    except FleetError as error:
        raise FleetError(f"{error}\n--all-projects reads the journal alone.") from None
    if not stacks:
        problem = f"There is no stack named {source.stack}" if source.stack else "No stack is selected"
        raise FleetError(f"{problem}. Give --stack, --all-stacks or --all-projects.")
    try:
        fleets = [] if cached or not existing else await source.fleets(None, reporter)
    except FleetError as error:
        reporter.warn(f"Only the journal is shown, and nodes may have stopped since. {error}")
        fleets = []
    return [fleet.record for fleet in fleets], stacks


async def _new_entries(
    records: Sequence[FleetRecord[Spec]], known: Sequence[JournalEntry], reporter: Reporter
) -> list[JournalEntry]:
    clouds = {at: record for at, record in enumerate(records) if is_cloud(record)}
    added, failures = await each(clouds, lambda at: catch_up(clouds[at], known))
    for at, error in failures.items():
        reporter.warn(f"{clouds[at].name} is shown as last recorded, and may have stopped since. {error}")
    return [entry for entries in added.values() for entry in entries]


def _has_name(record: FleetRecord[Spec], name: str) -> bool:
    return name in _names(record.name, record.desired.owner.resource, stack_of(record.desired.owner))


def _names(fleet: str, resource: str, stack: str) -> set[str]:
    names = {fleet, resource}
    return names | {f"{spelling}/{name}" for spelling in spellings(stack) for name in names}
