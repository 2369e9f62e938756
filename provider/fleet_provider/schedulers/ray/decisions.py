"""A Ray cluster, and the decisions on what to do when it or its fleet changes."""

from collections.abc import Collection, Iterator

from fleet_provider.model.record import FleetRecord
from fleet_provider.schedulers.cluster import LOOPBACK, FleetCluster, Member, changes, on_fleet
from fleet_provider.schedulers.ray.spec import RaySpec
from fleet_provider.spec import Spec
from fleet_provider.spec.host_port import host_port


class Cluster(FleetCluster[RaySpec]):
    scheduler = "Ray"
    roles = ("head", "worker")
    spec_type = RaySpec

    @property
    def address(self) -> str | None:
        return host_port(self.head.ip, self.spec.port) if self.head else None

    def reasons_to_update(self, fleet: FleetRecord[Spec]) -> Iterator[str]:
        return changes(self, on_fleet(self, fleet), "Ray restarts on every node")

    def reasons_to_follow(self) -> Iterator[str]:
        if self.head:
            yield f"if its head, {self.name_of(self.head)}, leaves or is dead, Ray restarts on every node"


def is_among(member: Member, addresses: Collection[str]) -> bool:
    """Any address matches a member on loopback: it is the only node, and Ray chooses its address."""
    return bool(addresses) if member.ip == LOOPBACK else member.ip in addresses
