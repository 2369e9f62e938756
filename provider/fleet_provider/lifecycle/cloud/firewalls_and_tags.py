"""Brings the firewalls and tags of machines that stay in line with the spec."""

from collections.abc import Sequence

from fleet_provider.lifecycle.cloud.operation import Works
from fleet_provider.lifecycle.cloud.tracker import Place, by_backend
from fleet_provider.lifecycle.cloud.writer import tagged
from fleet_provider.lifecycle.concurrency import in_thread
from fleet_provider.model.desired import Wish
from fleet_provider.model.record import Record
from fleet_provider.spec import CloudSpec


async def amend(
    works: Works,
    record: Record[CloudSpec],
    before: Wish[CloudSpec] | None,
    *,
    again: bool = False,
    tried_tags: Sequence[str] = (),
) -> None:
    """With no `before`, or `again`, we do not know what is in place, and write all of it."""
    estate, new = works.estate, works.spec
    old = tagged(before) if before else new
    everything = again or before is None
    rules_differ = (old.ports, old.source_ranges) != (new.ports, new.source_ranges)
    groups_differ = (old.aws.security_group_ids, old.gcp.network_tags) != (
        new.aws.security_group_ids,
        new.gcp.network_tags,
    )
    if everything or rules_differ or not estate.holdings.anchors:
        for place in _homes(works, record):
            await works.open_firewall(place)
    for backend, held in by_backend(estate.holdings).items():
        cloud = estate.clouds[backend]
        if held.alive and (everything or groups_differ):
            await in_thread(cloud.attach_firewalls, held.alive, new)
        if everything or old.tags != new.tags:
            dropped = [key for key in dict.fromkeys([*old.tags, *tried_tags]) if key not in new.tags]
            await in_thread(cloud.retag, held, new.tags, dropped)


def _homes(works: Works, record: Record[CloudSpec]) -> list[Place]:
    held, first = works.estate.holdings, {scope.backend: scope.regions[0] for scope in record.scopes}
    places = {(machine.backend, machine.region) for machine in held.alive}
    backends = {backend for backend, _ in places}
    for anchor in held.anchors:
        if anchor.region or anchor.backend not in backends:
            places.add((anchor.backend, anchor.region or first[anchor.backend]))
    return sorted(places) or [next(iter(first.items()))]
