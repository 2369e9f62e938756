"""GPU fleets as code. Public are `__all__`, and the modules `args`, `native`, `results` and `testing`."""

from typing import TYPE_CHECKING

from fleet_provider.errors import CouldNotAsk, FleetError, NoSuchTarget, WaitTimeout
from fleet_provider.spec.errors import SpecError
from fleet_provider.startup import on_first_use as _on_first_use
from pulumi_fleet.instance import Instance

if TYPE_CHECKING:
    from fleet_provider.model.identity import Owner
    from fleet_provider.planning.jobs.job import NoSuchJob
    from fleet_provider.planning.jobs.selection import NoRoom
    from fleet_provider.planning.policy.functions import PolicyError
    from fleet_provider.spec import compare, load_spec
    from pulumi_fleet._client.client import Client
    from pulumi_fleet._client.job import Job
    from pulumi_fleet.args import FleetArgs
    from pulumi_fleet.fleet import Fleet
    from pulumi_fleet.policy import register_policy
    from pulumi_fleet.ray_cluster import RayCluster
    from pulumi_fleet.selection import Selection, select
    from pulumi_fleet.slurm_cluster import SlurmCluster
    from pulumi_fleet.volume import Volume
else:
    # A program pays only for the names that it uses. A `Client` needs no Pulumi SDK.
    __getattr__, __dir__ = _on_first_use(
        __name__,
        {
            "fleet_provider.planning.policy.functions": ["PolicyError"],
            "fleet_provider.model.identity": ["Owner"],
            "fleet_provider.planning.jobs.job": ["NoSuchJob"],
            "fleet_provider.planning.jobs.selection": ["NoRoom"],
            "fleet_provider.spec": ["compare", "load_spec"],
            "pulumi_fleet._client.client": ["Client"],
            "pulumi_fleet._client.job": ["Job"],
            "pulumi_fleet.args": ["FleetArgs"],
            "pulumi_fleet.fleet": ["Fleet"],
            "pulumi_fleet.policy": ["register_policy"],
            "pulumi_fleet.ray_cluster": ["RayCluster"],
            "pulumi_fleet.selection": ["Selection", "select"],
            "pulumi_fleet.slurm_cluster": ["SlurmCluster"],
            "pulumi_fleet.volume": ["Volume"],
        },
        modules=["args", "native", "results", "testing"],
    )

__all__ = [
    "Client",
    "CouldNotAsk",
    "Fleet",
    "FleetArgs",
    "FleetError",
    "Instance",
    "Job",
    "NoRoom",
    "NoSuchJob",
    "NoSuchTarget",
    "Owner",
    "PolicyError",
    "RayCluster",
    "Selection",
    "SlurmCluster",
    "SpecError",
    "Volume",
    "WaitTimeout",
    "compare",
    "load_spec",
    "register_policy",
    "select",
]
