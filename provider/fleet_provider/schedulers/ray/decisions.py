"""A Ray cluster and its members, and the decisions on what to do when it or its fleet changes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from fleet_provider.errors import FleetError
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Owner, digest
from fleet_provider.model.limits import Limits
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import some
from fleet_provider.schedulers.ray.spec import RaySpec
from fleet_provider.spec import CloudSpec, Spec, dump_spec
from fleet_provider.spec.host_port import host_port

Status = Literal["alive", "dead", "unreachable", "stopped"]

_LOOPBACK = "127.0.0.1"
_SETTINGS = ("force_destroy", "timeout")
# Fields of a fleet that say neither which nodes it has nor how to reach them.
_IRRELEVANT_FIELDS = (
    *("preflight", "updates", "adopt", "readiness", "if_not_started", "prices", "authorized_keys", "tags"),
    *("retry", "max_price", "idle_duration", "autostop", "ports", "source_ranges"),
)


@dataclass(frozen=True)
class Member:
    num: int
    machine: str
    """A cloud node's id, or an SSH host's label."""
    ip: str
    status: Status = "dead"
    reason: str = ""

    def runs_on(self, node: Node) -> bool:
        """Matches an SSH host by number and address, because its label may change in place."""
        if node.status == "missing" or self.ip != address_of(node):
            return False
        return node.instance_id == self.machine if node.instance_id else node.num == self.num

    def is_among(self, addresses: Collection[str]) -> bool:
        """Any address matches a member on loopback: it is the only node, and Ray chooses its address."""
        return bool(addresses) if self.ip == _LOOPBACK else self.ip in addresses


@dataclass(frozen=True)
class Cluster:
    owner: Owner
    id: str
    """Names its folder and its lease on each node."""
    spec: RaySpec
    fleet: FleetRecord[Spec]
    """The fleet as of the last update. A refresh or a delete needs it, as they get no inputs."""
    token: str = field(repr=False)
    members: tuple[Member, ...] = ()
    """The head comes first."""
    version: str | None = None

    @property
    def head(self) -> Member | None:
        return self.members[0] if self.members else None

    @property
    def address(self) -> str | None:
        return host_port(self.head.ip, self.spec.port) if self.head else None

    def name_of(self, member: Member) -> str:
        return f"{self.fleet.name}-{member.num}"

    def node_of(self, member: Member) -> Node | None:
        return next((node for node in self.fleet.nodes if member.runs_on(node)), None)


def cluster_id(owner: Owner, spec: RaySpec) -> str:
    """Returns the same id on every run, so that a rerun finds what an interrupted one left."""
    return f"ray-{digest(owner.key, str(spec.port))[:8]}"


def address_of(node: Node) -> str:
    return node.internal_ip or _LOOPBACK


def require_one_network(fleet: FleetRecord[Spec]) -> None:
    nodes, remedy = fleet.present, 'Give the fleet placement="cluster".'
    if len(nodes) > 1 and (lacking := [fleet.name_of(node) for node in nodes if not node.internal_ip]):
        raise FleetError(
            f"Ray needs an internal address on each node, and {some(lacking)} has none. {remedy}"
        )
    if len({(node.backend, node.offer and node.offer.region) for node in nodes}) > 1:
        raise FleetError(f"Ray needs one private network, and {fleet.name} spans regions. {remedy}")


def on_fleet(cluster: Cluster, fleet: FleetRecord[Spec]) -> Cluster:
    """Returns the cluster with a member for each of the fleet's nodes. The head stays while its node does."""
    known = {member.ip: member for member in cluster.members} if is_same_fleet(cluster.fleet, fleet) else {}
    members = []
    for node in sorted(fleet.present, key=lambda node: (not node.is_healthy, not node.is_running, node.num)):
        member = known.get(address_of(node))
        status: Status = "dead" if node.is_running else "stopped"
        fresh = Member(node.num, node.instance_id or node.host, address_of(node), status)
        members.append(member if member and member.runs_on(node) else fresh)
    head = cluster.head if known and cluster.head in members else next(iter(members), None)
    members.sort(key=lambda member: (member != head, member.num))
    return replace(cluster, fleet=fleet, members=tuple(members))


def is_same_fleet(old: FleetRecord[Spec], new: FleetRecord[Spec]) -> bool:
    return old.id == new.id


def leavers(before: Cluster, after: Cluster) -> tuple[Member, ...]:
    staying = set(after.members) if is_same_fleet(before.fleet, after.fleet) else set()
    return tuple(member for member in before.members if member not in staying)


def keeps_head(before: Cluster, after: Cluster) -> bool:
    """Returns whether the head is the same node, whatever its status. A new head ends Ray's jobs."""
    old, new = (head and (head.num, head.machine, head.ip) for head in (before.head, after.head))
    return is_same_fleet(before.fleet, after.fleet) and old == new


def readdressed(fleet: FleetRecord[Spec], located: FleetRecord[Spec]) -> FleetRecord[Spec]:
    """Returns `fleet` with each node as `located` lists it now. No node is added or removed."""
    listed = {node.instance_id: node for node in located.present if node.instance_id}
    return replace(fleet, nodes=tuple(listed.get(node.instance_id or "", node) for node in fleet.nodes))


def with_members(cluster: Cluster, changed: Sequence[Member]) -> Cluster:
    by_number = {member.num: member for member in changed}
    return replace(cluster, members=tuple(by_number.get(member.num, member) for member in cluster.members))


def replacing_fields(old: RaySpec, new: RaySpec, unknown: Collection[str] = ()) -> list[str]:
    names = (name for name in RaySpec.model_fields if name not in _SETTINGS)
    return [name for name in names if name in unknown or getattr(old, name) != getattr(new, name)]


def reasons_to_update(cluster: Cluster, fleet: FleetRecord[Spec]) -> Iterator[str]:
    """Yields why the cluster needs an update. A change that a refresh found, such as busy, is no reason."""
    after = on_fleet(cluster, fleet)
    before = set(cluster.members) if is_same_fleet(cluster.fleet, fleet) else set()
    running = {node.num for node in fleet.present if node.is_running}
    if gone := leavers(cluster, after):
        yield f"leaving: {some(map(cluster.name_of, gone))}"
    if new := [member for member in after.members if member not in before]:
        yield f"joining: {some(map(after.name_of, new))}"
    if cluster.head and after.head and not keeps_head(cluster, after):
        yield f"the head moves to {after.name_of(after.head)}, so Ray restarts on every node"
    elif after.head and after.head.num in running:
        not_alive = [member for member in after.members if member in before and member.status != "alive"]
        if names := [after.name_of(member) for member in not_alive if member.num in running]:
            yield f"to bring back: {some(names)}"
    if _relevant_settings(cluster.fleet.desired) != _relevant_settings(fleet.desired) and not (gone or new):
        yield "it saves the fleet's new settings, and Ray keeps running"


def reasons_to_follow(cluster: Cluster, desired: DesiredFleet[Spec] | None) -> Iterator[str]:
    """Yields the reasons for a preview, in which we know at most the fleet's `desired` form."""
    if desired and _is_sure_to_stay(cluster, desired):
        return
    yield "it is updated after the fleet"
    if cluster.head:
        yield f"if its head, {cluster.name_of(cluster.head)}, leaves or is dead, Ray restarts on every node"


def _is_sure_to_stay(cluster: Cluster, desired: DesiredFleet[Spec]) -> bool:
    fleet = cluster.fleet
    if _relevant_settings(fleet.desired) != _relevant_settings(desired) or any(
        member.status != "alive" for member in cluster.members
    ):
        return False
    return not isinstance(desired.spec, CloudSpec) or len(cluster.members) >= desired.spec.nodes.target


def _relevant_settings(desired: DesiredFleet[Spec]) -> object:
    fields = {
        name: value for name, value in dump_spec(desired.spec).items() if name not in _IRRELEVANT_FIELDS
    }
    if hosts := fields.get("ssh_config", {}).get("hosts"):
        hosts.sort(key=repr)
    config = desired.config.with_access(predates_settings=False)
    return desired.owner, fields, desired.env, replace(config, limits=Limits())
