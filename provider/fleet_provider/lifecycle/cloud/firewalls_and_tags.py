"""Updates the firewalls and tags of existing machines to match the spec."""

from collections.abc import Sequence

from fleet_provider.lifecycle.cloud.operation import Operation
from fleet_provider.lifecycle.cloud.tracker import Place, by_backend
from fleet_provider.lifecycle.cloud.writer import tagged
from fleet_provider.lifecycle.concurrency import in_thread
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import BACKENDS, CloudSpec


async def sync_firewalls_and_tags(
    operation: Operation,
    record: FleetRecord[CloudSpec],
    before: DesiredFleet[CloudSpec] | None,
    *,
    again: bool = False,
    tried_tags: Sequence[str] = (),
) -> None:
    """Writes what differs from `before`. Without that, or with `again`, it writes everything."""
    tracker, new = operation.tracker, operation.spec
    old = tagged(before) if before else new
    everything = again or before is None
    rules_differ = (old.ports, old.source_ranges) != (new.ports, new.source_ranges)
    groups_differ = any(
        old.options(name).extra_firewalls != new.options(name).extra_firewalls for name in BACKENDS
    )
    if everything or rules_differ or not tracker.resources.anchors:
        for place in _firewall_places(operation, record):
            await operation.open_firewall(place)
    for backend, held in by_backend(tracker.resources).items():
        cloud = tracker.clouds[backend]
        if held.alive and (everything or groups_differ):
            await in_thread(cloud.attach_firewalls, held.alive, new)
        if everything or old.tags != new.tags:
            dropped = [key for key in dict.fromkeys([*old.tags, *tried_tags]) if key not in new.tags]
            await in_thread(cloud.retag, held, new.tags, dropped)


def _firewall_places(operation: Operation, record: FleetRecord[CloudSpec]) -> list[Place]:
    held, first = operation.tracker.resources, {scope.backend: scope.regions[0] for scope in record.scopes}
    places = {(machine.backend, machine.region) for machine in held.alive}
    backends = {backend for backend, _ in places}
    for anchor in held.anchors:
        if anchor.region or anchor.backend not in backends:
            places.add((anchor.backend, anchor.region or first[anchor.backend]))
    return sorted(places) or [next(iter(first.items()))]
