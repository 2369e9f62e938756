"""Pulumi's calls for a Ray cluster."""

from fleet_provider.engine.kinds.cluster import ClusterKind, Lifecycle
from fleet_provider.engine.saved import RAY_CODEC
from fleet_provider.engine.tokens import DYNAMIC_RAY
from fleet_provider.schedulers.ray.decisions import Cluster


class RayKind(ClusterKind[Cluster]):
    token = DYNAMIC_RAY
    codec = RAY_CODEC
    cluster_type = Cluster

    def _lifecycle(self) -> Lifecycle[Cluster]:
        from fleet_provider.schedulers.ray import lifecycle

        return lifecycle
