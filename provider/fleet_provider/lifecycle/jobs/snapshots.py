"""The one look at all fleets from which a choice is made."""

from collections.abc import Sequence

from fleet_provider.lifecycle.observe import look_at_all
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store.shared_record import is_shared
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.jobs.selection import Snapshot
from fleet_provider.spec import Spec


async def look(records: Sequence[FleetRecord[Spec]], reporter: Reporter) -> list[Snapshot]:
    return [
        Snapshot(seen.record, seen.probes, may_grow=not (seen.unasked or is_shared(seen.record)))
        for seen in await look_at_all(records, reporter)
    ]
