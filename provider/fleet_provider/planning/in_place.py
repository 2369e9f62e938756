"""Decides what a change of `mounts` or `blocks` means for the nodes that stay, and words it for the plan."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import counted, some
from fleet_provider.planning.launch.mounts import wanted_mounts
from fleet_provider.planning.launch.sizing import goal
from fleet_provider.planning.nodes.health import Health, with_health
from fleet_provider.planning.nodes.in_use import own_work
from fleet_provider.planning.nodes.mount_checks import mount_fault
from fleet_provider.spec import CloudSpec, FleetSpec
from fleet_provider.spec.mounts import Mount, is_within

NEEDS_SSH = (
    'With readiness="cloud" we never log in, so the mounts of a node cannot change in place. Set '
    'readiness="ssh", or replace the fleet with `pulumi up --replace URN`.'
)


def mounts_differ(old: FleetSpec, new: FleetSpec, num: int = 0) -> bool:
    return set(wanted_mounts(old, num)) != set(wanted_mounts(new, num))


def unchanged_paths(old: FleetSpec, new: FleetSpec, num: int = 0) -> set[str]:
    """Returns the mounts that stay in place. One inside a mount that changes is mounted anew."""
    before, after = set(wanted_mounts(old, num)), set(wanted_mounts(new, num))
    changed = {mount.path for mount in before ^ after}
    return {mount.path for mount in before if not any(is_within(mount.path, path) for path in changed)}


def loses_a_mount(old: FleetSpec, new: FleetSpec, num: int = 0) -> bool:
    """Whether something is unmounted. A job may be using that, and cannot be using a mount that is new."""
    return len(unchanged_paths(old, new, num)) < len(wanted_mounts(old, num))


def needs_ssh(record: FleetRecord[CloudSpec], new: CloudSpec) -> bool:
    """Whether the mounts of a node that we never log in to would change, whichever nodes a shrink takes."""
    count = len(record.present)
    changed = sum(mounts_differ(record.spec, new, node.num) for node in record.present)
    return new.readiness == "cloud" and changed > max(count - goal(record, new, count).aim, 0)


def with_lack_noted(node: Node, probe: ProbeResult, spec: FleetSpec) -> Node:
    """Marks a node that lacks a mount, so that the next update puts it back."""
    if node.status == "missing" or not (fault := mount_fault(probe, tuple(spec.mounts))):
        return node
    if node.is_healthy:
        node = with_health(node, Health(faults={"mount": fault}, busy=node.was_busy))
    return replace(node, needs_repair=True)


def indivisible(name: str, asked: object, node: Node) -> str:
    parts = f"{counted(node.gpu_count, 'GPU')} and {node.cpus or 'its'} CPUs"
    return f"{name} cannot be shared out in {asked} blocks: `blocks` must divide {parts}."


def blocks_fault(name: str, probe: ProbeResult | None) -> str | None:
    """Returns why the node's blocks cannot change. A job that we cannot see will hold the whole node."""
    if probe and probe.leases:
        return f"`blocks` cannot change while {name} has {some(own_work(probe))}. Wait for it, or cancel it."
    return None


def mount_lines(old: FleetSpec | None, new: FleetSpec) -> Iterator[str]:
    """Yields a line for each mount of a new fleet, or with `old` for each mount that changes."""
    before: Mapping[str, Mount] = old.mounts if old else {}
    for path, mount in new.mounts.items():
        if old and path in before:
            if before[path] != mount:
                was, now = _text(before[path], old), _text(mount, new)
                yield f"{path}: {was} -> {now}" if was != now else f"{path}: {now}, changed"
        else:
            yield f"{path}: {_text(mount, new)}{', added' if old else ''}"
    if old:
        gone = (path for path in before if path not in new.mounts)
        yield from (f"{path}: {_text(before[path], old)}, unmounted" for path in gone)


def _text(mount: Mount, spec: FleetSpec) -> str:
    text = mount.source[0]
    if mount.kind == "volume":
        planned = spec.planned_volumes if isinstance(spec, CloudSpec) else {}
        names = [planned[name].name if name in planned else name for name in mount.source]
        text = (
            f"volume {names[0]}" if len(names) == 1 else f"{counted(len(names), 'volume')} [{some(names, 4)}]"
        )
    elif mount.kind == "local":
        text = "the node's own SSDs, whose data ends with the node"
    details = [mount.type, mount.options, "read-only" if mount.read_only else None]
    return f"{text} ({', '.join(filter(None, details))})" if any(details) else text
