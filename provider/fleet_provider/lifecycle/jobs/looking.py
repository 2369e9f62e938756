"""One look at several fleets. A cloud that cannot be asked hides nothing of the others."""

import asyncio
from collections.abc import Sequence

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import fleet
from fleet_provider.lifecycle.cloud import read as cloud
from fleet_provider.lifecycle.observation import Observation
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.record import Record, is_cloud
from fleet_provider.planning.selection import Snapshot
from fleet_provider.spec import Spec


async def look(records: Sequence[Record[Spec]], reporter: Reporter) -> list[Snapshot]:
    async def look_at(record: Record[Spec]) -> Snapshot:
        seen: Observation[Spec]
        try:
            seen = await fleet.observe(record, reporter)
        except FleetError as error:
            if not is_cloud(record):
                raise
            _warn_of_cloud(record, error, reporter)
            seen = await cloud.probe(record)
            return Snapshot(seen.record, seen.surveys, may_grow=False)
        return Snapshot(seen.record, seen.surveys)

    return await asyncio.gather(*map(look_at, records))


async def locate(record: Record[Spec], reporter: Reporter) -> Record[Spec]:
    """With today's nodes and addresses. It logs in to none, so a hung GPU tool cannot delay a cancel."""
    if not is_cloud(record):
        return record
    try:
        return await cloud.with_machines(record, await cloud.open_estate(record, record.wish, patient=False))
    except FleetError as error:
        _warn_of_cloud(record, error, reporter)
        return record


def _warn_of_cloud(record: Record[Spec], error: FleetError, reporter: Reporter) -> None:
    reporter.warn(
        f"Cannot ask the cloud about {record.wish.name}, so only its saved nodes are tried. {error}"
    )
