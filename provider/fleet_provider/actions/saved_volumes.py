"""Finds the volumes of the stacks that a command names."""

from fleet_provider.actions.source import FleetSource
from fleet_provider.actions.threads import read_in_thread
from fleet_provider.engine.pulumi_cli.stacks import stack_names
from fleet_provider.engine.saved_volumes import volumes_of
from fleet_provider.model.volume_record import VolumeRecord


async def saved_volumes(source: FleetSource) -> tuple[list[VolumeRecord], dict[str, str]]:
    """Returns the volumes, and the error of each stack or volume that cannot be read. A file has none."""
    if source.from_file:
        return [], {}
    return await read_in_thread(lambda: volumes_of(stack_names() if source.all_stacks else [source.stack]))
