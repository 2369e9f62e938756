"""Whether a fleet is ready for work, and what to say of each node."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import counted, some
from fleet_provider.planning.nodes.free_gpus import fault, is_unprepared
from fleet_provider.planning.nodes.in_use import gpu_work, own_work
from fleet_provider.spec import CloudSpec, Spec


def judged(record: FleetRecord[Spec], probes: Mapping[int, ProbeResult]) -> FleetRecord[Spec]:
    """A node that answers but would be given no job counts as degraded, and a busy one says with what."""
    nodes = tuple(_judged(record.spec, node, probes.get(node.num)) for node in record.nodes)
    return replace(record, nodes=nodes)


def _judged(spec: Spec, node: Node, probe: ProbeResult | None) -> Node:
    if probe is None or not node.is_healthy:
        return node
    if cause := fault(node, probe):
        return replace(node, status="degraded", reason=cause)
    if is_unprepared(spec, node, probe):
        return replace(node, status="degraded", reason="its launch or its `setup` has not finished")
    if probe.is_closing:
        return replace(node, reason="takes no new job, as it is about to be stopped or removed")
    return replace(node, reason=some([*own_work(probe), *gpu_work(probe)], most=4))


def obstacles(record: FleetRecord[Spec], probes: Mapping[int, ProbeResult]) -> list[str]:
    """None for a fleet that is ready. Busy nodes are ready, and a cloud fleet needs only `nodes.min`."""
    if record.status != "active":
        return [f"it is {record.status}"]
    spec = record.spec
    cordoned = {num for num, probe in probes.items() if probe.cordon}
    conditions = Counter(
        "cordoned" if node.num in cordoned else "healthy" if node.is_healthy else node.status
        for node in record.nodes
    )
    healthy = conditions.pop("healthy", 0)
    needed = spec.nodes.min if isinstance(spec, CloudSpec) else len(record.nodes)
    if healthy >= needed:
        del conditions["cordoned"], conditions["missing"]
    elif not conditions:
        return [f"it has {healthy} of {counted(needed, 'node')}"]
    return [f"{count:,} {condition}" for condition, count in sorted(conditions.items())]


def last_moment(record: FleetRecord[Spec]) -> datetime | None:
    """The cloud takes a Capacity Block's machines back before the block ends."""
    reservation = record.reservation
    return (reservation.reclaimed_at or reservation.ends_at) if reservation else None


def span(seconds: float) -> str:
    """Rounded down, so that it never promises too much."""
    hours, minutes = divmod(max(int(seconds), 0) // 60, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d {hours}h" if days else f"{hours}h {minutes}m" if hours else f"{minutes}m"
