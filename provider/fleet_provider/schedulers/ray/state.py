"""Turns a Ray cluster into the outputs that Pulumi saves, and back."""

from typing import Any

from fleet_provider.schedulers.ray.decisions import Cluster
from fleet_provider.schedulers.state import ClusterCodec, public_nodes

FORMAT = 1
_CODEC = ClusterCodec(Cluster, FORMAT, {}, {})
dump_cluster, load_cluster = _CODEC.dump, _CODEC.load


def outputs_of(cluster: Cluster) -> dict[str, Any]:
    """Returns the outputs, whose names and shapes are public. `token` and `record` must be marked secret."""
    return {
        "address": cluster.address,
        "version": cluster.version,
        "nodes": public_nodes(cluster),
        "token": cluster.token,
        "record": dump_cluster(cluster),
    }
