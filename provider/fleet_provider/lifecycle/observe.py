"""Looks for people, who may have SSH access and no cloud credentials. Nothing is written."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh import read as ssh_read
from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.record import FleetRecord, is_cloud, is_ssh
from fleet_provider.spec import Spec


async def locate(record: FleetRecord[Spec], reporter: Reporter) -> FleetRecord[Spec]:
    """With the addresses that the cloud gives now, or else the saved ones. It logs in to no node."""
    if not is_cloud(record):
        return record
    from fleet_provider.lifecycle.cloud.read import open_tracker, with_machines

    try:
        return await with_machines(record, await open_tracker(record, record.desired, patient=False))
    except FleetError as error:
        _warn_unasked(record, error, reporter)
        return record


async def look(record: FleetRecord[Spec], reporter: Reporter) -> FleetObservation[Spec]:
    """Like `fleet.observe`, but goes on from the saved addresses if the cloud cannot be asked."""
    if is_ssh(record):
        return await ssh_read.observe(record, touch=False)
    assert is_cloud(record)
    # Imported here, so that a look at SSH hosts does not wait for it.
    from fleet_provider.lifecycle.cloud.read import observe, probe

    try:
        return await observe(record, reporter, patient=False)
    except FleetError as error:
        _warn_unasked(record, error, reporter)
        return replace(await probe(record), unasked=str(error))


async def look_at_all(
    records: Sequence[FleetRecord[Spec]], reporter: Reporter
) -> list[FleetObservation[Spec]]:
    """In the same order. One fleet's failure hides nothing about the others."""
    waiting = len(records)

    async def attempt(record: FleetRecord[Spec]) -> FleetObservation[Spec]:
        nonlocal waiting
        try:
            return await look(record, reporter)
        except FleetError as error:
            nodes = tuple(
                replace(node, status="unreachable", reason=str(error)) if node.is_running else node
                for node in record.nodes
            )
            return FleetObservation(replace(record, nodes=nodes))
        finally:
            waiting -= 1
            reporter.status(f"looked at {len(records) - waiting} of {len(records)} fleets")

    return list(await asyncio.gather(*map(attempt, records)))


def _warn_unasked(record: FleetRecord[Spec], error: FleetError, reporter: Reporter) -> None:
    reporter.warn(
        f"Could not ask the cloud about {record.name}, so this goes by its saved nodes and addresses. {error}"
    )
