"""Tells of the maintenance that Google has announced for a VM's host."""

from collections.abc import Sequence

from fleet_provider.clouds.gcp.api import Api, each, time_of
from fleet_provider.clouds.gcp.errors import NotFound
from fleet_provider.clouds.gcp.machines import own
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.resources import Machine
from fleet_provider.model.wording import moment


def find(api: Api, machines: Sequence[Machine]) -> dict[str, str]:
    notices = each(lambda machine: _notice(api, machine), machines)
    return {machine.id: notice for machine, notice in zip(machines, notices, strict=True) if notice}


def _notice(api: Api, machine: Machine) -> str | None:
    try:
        upcoming = own(api, machine).resource_status.upcoming_maintenance
    except CloudError as error:
        if isinstance(error, NotFound) or error.kind == "conflict":
            return None  # It is gone, or no longer the fleet's.
        raise
    if not upcoming:
        return None
    words = ", ".join(filter(None, (upcoming.type_, *upcoming.maintenance_reasons)))
    start, end = time_of(upcoming.window_start_time), time_of(upcoming.window_end_time)
    parts = (
        "Google is doing" if upcoming.maintenance_status == "ONGOING" else "Google will do",
        f"maintenance ({words})" if words else "maintenance",
        f"from {moment(start)}" if start else "",
        f"to {moment(end)}" if start and end else "",
    )
    return " ".join(filter(None, parts)) + "."
