"""Turns a Slurm cluster into the outputs that Pulumi saves, and back."""

from typing import Any

from fleet_provider.schedulers.slurm.decisions import Cluster
from fleet_provider.schedulers.state import ClusterCodec, public_nodes

FORMAT = 1
_CODEC = ClusterCodec(Cluster, FORMAT, {}, {})
dump_cluster, load_cluster = _CODEC.dump, _CODEC.load


def outputs_of(cluster: Cluster) -> dict[str, Any]:
    """Returns the outputs, whose names and shapes are public. `record` must be marked secret."""
    return {
        "controller": cluster.controller,
        "version": cluster.version,
        "nodes": public_nodes(cluster),
        "record": dump_cluster(cluster),
    }
