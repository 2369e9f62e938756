"""The fields of a Slurm cluster, and their validation."""

from fleet_provider.schedulers.spec import ClusterSpec, Lines
from fleet_provider.spec.mounts import Folder


class SlurmSpec(ClusterSpec):
    in_place = (*ClusterSpec.in_place, "extra_conf")

    extra_conf: Lines = ()
    state_dir: Folder | None = None
