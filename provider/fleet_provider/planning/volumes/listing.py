"""Joins the state, the cloud's answers and the nodes' probes into what `storage ls` shows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.volume_record import VolumeRecord
from fleet_provider.model.volumes import Disk
from fleet_provider.planning.redaction import hidden
from fleet_provider.planning.volumes.references import names_volume
from fleet_provider.spec import Backend, Spec
from fleet_provider.spec.mounts import MountKind

_BYTES_PER_GB = 1024**3


@dataclass(frozen=True)
class ListedVolume:
    id: str
    name: str | None
    """None for a volume that a fleet mounts and no Volume here declares."""
    stack: str
    backend: Backend
    zone: str
    type: str
    size_gb: int
    price_per_month: float | None
    status: Literal["attached", "free", "failed", "missing", "unknown"]
    machines: tuple[str, ...]
    """The cloud's ids of the machines that it is attached to."""
    holder: str | None = None
    """The node that has it, as FLEET:NUM."""
    used_gb: float | None = None
    """None unless a node has it mounted, and answered."""


@dataclass(frozen=True)
class NodeMount:
    num: int
    source: str
    state: str
    """As the probe found it, or `unknown` for a node that did not answer or is not running."""
    size_gb: float | None
    used_gb: float | None


@dataclass(frozen=True)
class ListedMount:
    fleet: str
    stack: str
    path: str
    kind: MountKind
    sources: tuple[str, ...]
    nodes: tuple[NodeMount, ...]


def of_record(record: VolumeRecord, disk: Disk | None) -> ListedVolume:
    shape = (record.spec.backend, record.zone, record.type, record.size_gb, record.price_per_month)
    return ListedVolume(record.id, record.name, record.desired.owner.stack, *shape, *_holding(disk))


def of_disk(disk: Disk, fleet: FleetRecord[Spec], price: float | None) -> ListedVolume:
    shape = (disk.backend, disk.zone, disk.type, disk.size_gb, price)
    return ListedVolume(disk.id, None, fleet.desired.owner.stack, *shape, *_holding(disk))


def unlisted(fleet: FleetRecord[Spec], known: Sequence[ListedVolume]) -> list[str]:
    sources = (one for mount in fleet.spec.mounts.values() if mount.kind == "volume" for one in mount.source)
    return [source for source in sources if not any(names_volume(source, volume.id) for volume in known)]


def with_use(volume: ListedVolume, fleets: Iterable[FleetObservation[Spec]]) -> ListedVolume:
    for seen in fleets:
        for node in seen.record.nodes:
            if node.instance_id in volume.machines:
                mounts = _node_mounts(seen, node.num).values()
                used = next(
                    (mount.used_gb for mount in mounts if names_volume(mount.source, volume.id)), None
                )
                return replace(volume, holder=f"{seen.record.name}:{node.num}", used_gb=used)
    return volume


def mounts_of(seen: FleetObservation[Spec]) -> Iterator[ListedMount]:
    record = seen.record
    by_node = [_node_mounts(seen, node.num) for node in record.present]
    for path, mount in sorted(record.spec.mounts.items()):
        nodes = tuple(mounts[path] for mounts in by_node)
        listed = ListedMount(record.name, record.desired.owner.stack, path, mount.kind, mount.source, nodes)
        yield hidden(listed, record.desired.secrets)


def _node_mounts(seen: FleetObservation[Spec], num: int) -> dict[str, NodeMount]:
    probe = seen.probes.get(num)
    probed = {status.path: status for status in probe.mounts} if probe else {}
    found = {}
    for path, mount in seen.record.spec.mounts.items():
        source, status = mount.source[num if num < len(mount.source) else 0], probed.get(path)
        if status is None:
            found[path] = NodeMount(num, source, "unknown", None, None)
        else:
            found[path] = NodeMount(num, source, status.state, _gb(status.size_bytes), _gb(status.used_bytes))
    return found


def _holding(disk: Disk | None) -> tuple[Literal["attached", "free", "failed", "missing"], tuple[str, ...]]:
    if disk is None or disk.state == "deleting":
        return "missing", ()
    machines = tuple(attachment.machine_id for attachment in disk.attachments)
    return "failed" if disk.state == "failed" else "attached" if machines else "free", machines


def _gb(size: int | None) -> float | None:
    return None if size is None else round(size / _BYTES_PER_GB, 3)
