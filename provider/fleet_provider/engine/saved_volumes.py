"""Loads the volumes of a stack's state, for commands."""

from collections.abc import Iterable

from fleet_provider.engine.credentials import StackSettings, stack_of
from fleet_provider.engine.exported import Resource, export, name_of, volumes_among
from fleet_provider.engine.pulumi_cli.stacks import revealed
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store.volume_codec import load_volume
from fleet_provider.model.volume_record import VolumeRecord


def record_of(saved: Resource) -> VolumeRecord:
    """Needs a resource that was exported with its secrets."""
    return load_volume({"record": revealed((saved.get("outputs") or {}).get("record"))})


def volumes_of(stacks: Iterable[str | None]) -> tuple[list[VolumeRecord], dict[str, str]]:
    """Returns the volumes of these stacks, and the error for each stack or volume that cannot be read."""
    records, unread = [], {}
    for stack in stacks:
        try:
            resources = export(stack, secrets=True)
        except FleetError as error:
            resources, unread[stack or "The stack"] = [], str(error)
        for saved in volumes_among(resources):
            try:
                records.append(record_of(saved))
            except FleetError as error:
                unread[f"{stack}/{name_of(saved)}" if stack else name_of(saved)] = str(error)
    return records, unread


async def reachable(
    record: VolumeRecord, settings: StackSettings, reporter: Reporter, *, hints: bool = False
) -> VolumeRecord:
    """Returns the record with the stack's present credentials, for a call that no program is behind."""
    fleet = await settings.applied(record.as_fleet, stack_of(record.desired.owner), reporter, hints=hints)
    return record.with_config(fleet.desired.config)
