"""A Slurm cluster, and the decisions on what to do when it or its fleet changes."""

from collections.abc import Iterator
from dataclasses import dataclass

from fleet_provider.model.record import FleetRecord
from fleet_provider.schedulers.cluster import FleetCluster, changes, on_fleet
from fleet_provider.schedulers.slurm.spec import SlurmSpec
from fleet_provider.spec import Spec


@dataclass(frozen=True)
class Cluster(FleetCluster[SlurmSpec]):
    """Its `head` is the controller, and its `token` the MUNGE key. Slurm knows a member by `name_of`."""

    scheduler = "Slurm"
    roles = ("controller", "worker")
    spec_type = SlurmSpec

    @property
    def controller(self) -> str | None:
        return self.name_of(self.head) if self.head else None

    def reasons_to_update(self, fleet: FleetRecord[Spec]) -> Iterator[str]:
        return changes(self, on_fleet(self, fleet), "Slurm restarts")

    def reasons_to_follow(self) -> Iterator[str]:
        yield from ()
