"""Turns a Slurm cluster into the outputs that Pulumi saves, and back."""

from typing import Any

from fleet_provider.schedulers.slurm.config import Device, Hardware
from fleet_provider.schedulers.slurm.decisions import Cluster, Listing
from fleet_provider.schedulers.state import ClusterCodec, public_nodes

FORMAT = 1
_KEYS = {
    Listing: "num hardware is_current",
    Hardware: "hostname sockets cores_per_socket threads_per_core memory_mib gpus gpu_vendor cgroup confines",
    Device: "type file",
}
_CODEC = ClusterCodec(Cluster, FORMAT, {"listings": Listing}, _KEYS)
dump_cluster, load_cluster = _CODEC.dump, _CODEC.load


def outputs_of(cluster: Cluster) -> dict[str, Any]:
    """Returns the outputs, whose names and shapes are public. `record` must be marked secret."""
    return {
        "controller": cluster.controller,
        "version": cluster.version,
        "nodes": public_nodes(cluster),
        "record": dump_cluster(cluster),
    }
