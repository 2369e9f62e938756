"""Reads the maintenance that AWS has scheduled for instances."""

from collections.abc import Sequence
from datetime import UTC, datetime

from fleet_provider.clouds.aws.api import Api, Record, filters
from fleet_provider.clouds.aws.machines import by_region
from fleet_provider.model.resources import Machine
from fleet_provider.model.wording import moment

_OVER = ("[Completed]", "[Canceled]")  # AWS lists such an event for another week.
_UNDATED = datetime.max.replace(tzinfo=UTC)


def scheduled(api: Api, machines: Sequence[Machine]) -> dict[str, str]:
    found: dict[str, str] = {}
    for region, held in by_region(machine for machine in machines if machine.alive).items():
        # Ask by zone, as one id that AWS has forgotten would fail a call that names ids.
        statuses = api.pages(
            region,
            "ec2:DescribeInstanceStatus",
            "InstanceStatuses",
            Filters=filters({"availability-zone": sorted({machine.zone for machine in held})}),
            IncludeAllInstances=True,
            MaxResults=1000,
        )
        events = {status["InstanceId"]: status.get("Events", []) for status in statuses}
        found |= {machine.id: text for machine in held if (text := _text(events.get(machine.id, [])))}
    return found


def _text(events: list[Record]) -> str:
    coming = (event for event in events if not event.get("Description", "").startswith(_OVER))
    return " ".join(map(_sentence, sorted(coming, key=lambda event: event.get("NotBefore", _UNDATED))))


def _sentence(event: Record) -> str:
    when = f" for {moment(event['NotBefore'])}" if "NotBefore" in event else ""
    why = f": {words.rstrip('.')}" if (words := event.get("Description")) else ""
    return f"AWS has scheduled {event.get('Code', 'maintenance')}{when}{why}."
