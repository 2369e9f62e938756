"""A Slurm cluster, and the decisions on what to do when it or its fleet changes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fleet_provider.errors import FleetError
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import counted, some
from fleet_provider.planning.nodes.in_use import NodeUse
from fleet_provider.schedulers.cluster import FleetCluster, Member, changes, is_same_fleet, on_fleet
from fleet_provider.schedulers.slurm.config import Hardware, SlurmConfig, SlurmNode, node_nccl
from fleet_provider.schedulers.slurm.spec import SlurmSpec
from fleet_provider.spec import CloudSpec, Spec
from fleet_provider.spec.mounts import mount_of

_QUEUE_LOST = "the queue is lost and running jobs end"


@dataclass(frozen=True)
class Listing:
    """A member that slurm.conf lists. It stays listed while its node is stopped or does not answer."""

    num: int
    hardware: Hardware
    is_current: bool = False
    """Its node has the latest files."""


@dataclass(frozen=True)
class Cluster(FleetCluster[SlurmSpec]):
    """Its `head` is the controller, and its `token` the MUNGE key. Slurm knows a member by `name_of`."""

    scheduler = "Slurm"
    roles = ("controller", "worker")
    spec_type = SlurmSpec

    listings: tuple[Listing, ...] = ()

    @property
    def controller(self) -> str | None:
        return self.name_of(self.head) if self.head else None

    @property
    def listed(self) -> dict[int, Listing]:
        return {listing.num: listing for listing in self.listings}

    @property
    def config(self) -> SlurmConfig:
        listed, fleet, state_dir = self.listed, self.fleet, self.spec.state_dir
        by_number = {node.num: node for node in fleet.nodes}
        nodes = tuple(
            SlurmNode(
                self.name_of(each), each.ip, listed[each.num].hardware, node_nccl(fleet, by_number[each.num])
            )
            for each in self.members
            if each.num in listed
        )
        mount = state_dir and mount_of(state_dir, fleet.spec.mounts)
        return SlurmConfig(self.id, fleet.name, nodes, self.token, self.spec.extra_conf, state_dir, mount)

    def stays_head(self, member: Member) -> bool:
        """A healed node has the number, and so the volumes, of the one that was lost."""
        return bool(self.version and self.head and member.num == self.head.num)

    def require_fit(self) -> None:
        super().require_fit()
        require_suitable(self.spec, self.fleet.spec)

    def reasons_to_update(self, fleet: FleetRecord[Spec]) -> Iterator[str]:
        after = on_fleet(self, fleet)
        # A host with a new address does not leave. It is brought back, and its jobs go on.
        left, now = gone(self, after), {member.num: member for member in after.members}
        before = replace(self, members=tuple(old if old in left else now[old.num] for old in self.members))
        queue = _QUEUE_LOST if loses_queue(self, after) else "it goes on with its queue"
        reasons = list(changes(before, after, queue))
        yield from reasons
        old = {node.num: (node.is_behind, node.gpu_count, node.cpus, node.nccl) for node in self.fleet.nodes}
        changed = [n for n in fleet.present if old.get(n.num) != (n.is_behind, n.gpu_count, n.cpus, n.nccl)]
        if changed and not reasons:
            yield f"it follows what has changed on {some(map(fleet.name_of, changed))}"

    def reasons_to_follow(self) -> Iterator[str]:
        if self.head and not (self.head.is_joined or self.spec.state_dir):
            yield f"if the controller's node, {self.controller}, is replaced, {_QUEUE_LOST}"


def require_suitable(spec: SlurmSpec, fleet: Spec) -> None:
    if isinstance(fleet, CloudSpec) and fleet.readiness == "cloud":
        raise FleetError(
            'A fleet with readiness="cloud" ends nodes without looking for jobs, so it cannot have Slurm. '
            "Remove `readiness`."
        )
    if spec.state_dir is None:
        return
    if (path := mount_of(spec.state_dir, fleet.mounts)) is None:
        problem = "lies on none of the fleet's `mounts`"
    elif (mount := fleet.mounts[path]).read_only:
        problem = f"lies on {path}, which is read-only"
    elif mount.is_bucket:
        problem = f"lies on the bucket at {path}, which cannot hold Slurm's files"
    elif mount.kind == "local":
        problem = f"lies on {path}, which is emptied when its node stops"
    else:
        return
    raise FleetError(
        f"Slurm's `state_dir`, {spec.state_dir}, {problem}. Put it on a volume or an nfs:// mount, or "
        "leave it out."
    )


def gone(before: Cluster, after: Cluster) -> tuple[Member, ...]:
    """Returns the members whose machines have left. A host stays if only its label or its address changes."""
    now = {member.num: member for member in after.members if is_same_fleet(before.fleet, after.fleet)}
    is_cloud = any(node.instance_id for node in after.fleet.nodes)
    return tuple(
        old
        for old in before.members
        if not (
            (new := now.get(old.num)) and (new.machine == old.machine or (new.ip == old.ip and not is_cloud))
        )
    )


def loses_queue(before: Cluster, after: Cluster) -> bool:
    """Whether a new controller will start without the old one's state. A volume serves one node's number."""
    if not (before.version and before.head and after.head and before.head in gone(before, after)):
        return False
    mount = after.fleet.spec.mounts.get(after.config.state_mount or "")
    return mount is None or (mount.kind == "volume" and before.head.num != after.head.num)


def without(cluster: Cluster, nums: Collection[int]) -> Cluster:
    """Takes these members out of slurm.conf."""
    return replace(cluster, listings=tuple(each for each in cluster.listings if each.num not in nums))


def with_hardware(cluster: Cluster, found: Mapping[int, Hardware], unsure: Collection[int]) -> Cluster:
    """Lists what was found. A node keeps GPUs that have dropped out, as it is drained until they are back."""
    listed, faulty = cluster.listed, {node.num for node in cluster.fleet.nodes if node.status == "degraded"}
    for num, hardware in found.items():
        known = listed.get(num)
        if not (known and len(hardware.gpus) < len(known.hardware.gpus) and (num in unsure or num in faulty)):
            listed[num] = Listing(num, hardware, bool(known and known.is_current))
    return replace(cluster, listings=tuple(listed[num] for num in sorted(listed)))


def as_configured(cluster: Cluster, before: SlurmConfig, done: Collection[int]) -> Cluster:
    """Notes which nodes have the latest files, once those in `done` were given them."""
    is_same = cluster.config == before
    listings = (
        replace(each, is_current=each.num in done or (is_same and each.is_current))
        for each in cluster.listings
    )
    return replace(cluster, listings=tuple(listings))


def slurm_work(seen: Sequence[NodeUse], controller: str | None, *, whole_queue: bool) -> list[NodeUse]:
    """Keeps of the work on these nodes only Slurm's. One node that can ask the controller answers for all."""
    ours = {use.node: use.slurm for use in seen if use.slurm and use.slurm.name == use.node}
    if not (answers := [view for view in ours.values() if not view.unseen]):
        unasked = [use if use.probe is None else NodeUse(use.node) for use in seen if use.node not in ours]
        return [NodeUse(name, hidden=view.unseen) for name, view in ours.items()] + unasked
    queued = max(view.queued for view in answers) if whole_queue else 0
    queue = [NodeUse(controller or "", (f"Slurm's queue has {counted(queued, 'job')}",))] if queued else []
    return queue + [NodeUse(view.name, view.running, hidden=view.untold) for view in answers]
