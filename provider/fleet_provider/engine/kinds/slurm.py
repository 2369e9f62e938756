"""Pulumi's calls for a Slurm cluster."""

from fleet_provider.engine.kinds.cluster import ClusterKind, Lifecycle
from fleet_provider.engine.saved import SLURM_CODEC
from fleet_provider.engine.tokens import DYNAMIC_SLURM
from fleet_provider.schedulers.slurm.decisions import Cluster


class SlurmKind(ClusterKind[Cluster]):
    token = DYNAMIC_SLURM
    codec = SLURM_CODEC
    cluster_type = Cluster

    def _lifecycle(self) -> Lifecycle[Cluster]:
        from fleet_provider.schedulers.slurm import lifecycle

        return lifecycle
