"""The part of the journal that a command is about, brought up to date from the clouds."""

import asyncio
from collections.abc import Callable, Sequence

from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.console import progress, warn
from fleet_provider.engine.pulumi_cli.stacks import run_pulumi
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.power.sync_journal import catch_up
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.store import journal
from fleet_provider.model.record import FleetRecord, is_cloud
from fleet_provider.model.wording import some
from fleet_provider.planning.journal.entries import JournalEntry, without_repeats
from fleet_provider.spec import Spec


def gather(source: FleetSource, name: str | None, *, all_projects: bool, cached: bool) -> list[JournalEntry]:
    """In order of time, without repeats."""
    if sum(map(bool, (source.stack, source.all_stacks, source.from_file, all_projects))) > 1:
        raise FleetError("Give only one of --stack, --all-stacks, --all-projects and --from.")
    with progress("reading the journal") as reporter:
        found = journal.read()
        for fault in found.faults:
            warn(fault)
        entries = list(found.entries)
        records: list[FleetRecord[Spec]] = []
        if not all_projects:
            records, is_chosen = _scope(source, entries, cached)
            if not cached:
                reporter.status("asking the clouds for starts and stops")
                entries += asyncio.run(
                    _news([one for one in records if name is None or _is(one, name)], entries)
                )
        # Repeats are dropped first: another stack may have adopted a machine.
        entries = [entry for entry in without_repeats(entries) if all_projects or is_chosen(entry.stack)]
    if name is None:
        return entries
    # Only the state knows a name that is secret.
    meant = {(_stack_of(record), record.desired.owner.resource) for record in records if _is(record, name)}
    named = [
        entry
        for entry in entries
        if name in _names(entry.fleet, entry.resource, entry.stack)
        or (entry.fleet == entry.resource and (entry.stack, entry.resource) in meant)
    ]
    if not named and not meant:
        known = some(dict.fromkeys(entry.fleet for entry in entries)) or "none"
        raise FleetError(f"The journal in {journal.folder()} has no fleet named {name}. It has: {known}.")
    return named


def _scope(
    source: FleetSource, entries: Sequence[JournalEntry], cached: bool
) -> tuple[list[FleetRecord[Spec]], Callable[[str], bool]]:
    """The fleets that exist, and which stacks are meant. A stack may be gone, or have no fleet left."""
    if source.from_file:
        records = [fleet.record for fleet in source.fleets()]
        return records, {_stack_of(record) for record in records}.__contains__
    try:
        listed = run_pulumi("stack", "ls", "--json", "--fully-qualify-stack-names")
    except FleetError as error:
        raise FleetError(f"{error}\n--all-projects reads the journal alone.") from None
    current = [one["name"] for one in listed if one.get("current")]
    projects = {one["name"].rpartition("/")[0] for one in listed}
    known = {one["name"] for one in listed}
    stacks = known | {entry.stack for entry in entries if entry.stack.rpartition("/")[0] in projects}
    if source.stack:
        stacks = {stack for stack in stacks if source.stack in _spellings(stack)}
    elif not source.all_stacks:
        stacks = set(current)
    if not stacks:
        problem = f"There is no stack named {source.stack}" if source.stack else "No stack is selected"
        raise FleetError(f"{problem}. Give --stack, --all-stacks or --all-projects.")
    try:
        records = [] if cached or not stacks & known else [fleet.record for fleet in source.fleets()]
    except FleetError as error:
        warn(f"Only the journal is shown, and nodes may have stopped since. {error}")
        records = []
    return records, stacks.__contains__


async def _news(records: Sequence[FleetRecord[Spec]], known: Sequence[JournalEntry]) -> list[JournalEntry]:
    clouds = {number: record for number, record in enumerate(records) if is_cloud(record)}
    news, failures = await each(clouds, lambda number: catch_up(clouds[number], known))
    for number, error in failures.items():
        warn(f"{clouds[number].desired.name} is shown as last recorded, and may have stopped since. {error}")
    return [entry for found in news.values() for entry in found]


def _stack_of(record: FleetRecord[Spec]) -> str:
    owner = record.desired.owner
    return f"{owner.organization}/{owner.project}/{owner.stack}"


def _spellings(stack: str) -> tuple[str, ...]:
    short = stack.rpartition("/")[2]
    return stack, short, f"{stack.partition('/')[0]}/{short}"


def _is(record: FleetRecord[Spec], name: str) -> bool:
    return name in _names(record.name, record.desired.owner.resource, _stack_of(record))


def _names(fleet: str, resource: str, stack: str) -> set[str]:
    return {fleet, resource, *(f"{one}/{name}" for one in _spellings(stack) for name in (fleet, resource))}
