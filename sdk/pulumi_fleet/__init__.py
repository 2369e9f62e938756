"""GPU fleets as code. The names in `__all__`, `pulumi_fleet.args` and `pulumi_fleet.native` are public."""

from typing import TYPE_CHECKING

from fleet_provider.errors import FleetError
from fleet_provider.spec.errors import SpecError
from fleet_provider.startup import on_first_use as _on_first_use
from pulumi_fleet.args import FleetArgs
from pulumi_fleet.fleet import Fleet
from pulumi_fleet.outputs import Instance
from pulumi_fleet.policy import register_policy

if TYPE_CHECKING:
    from fleet_provider.model.identity import Owner
    from fleet_provider.planning.jobs.selection import NoRoom
    from fleet_provider.planning.policy.functions import PolicyError
    from fleet_provider.spec import compare, load_spec
    from pulumi_fleet.ray_cluster import RayCluster
    from pulumi_fleet.selection import Selection, select
else:
    # Every preview runs the program, so it pays only for the names that it uses.
    __getattr__, __dir__ = _on_first_use(
        __name__,
        {
            "fleet_provider.planning.policy.functions": ["PolicyError"],
            "fleet_provider.model.identity": ["Owner"],
            "fleet_provider.planning.jobs.selection": ["NoRoom"],
            "fleet_provider.spec": ["compare", "load_spec"],
            "pulumi_fleet.ray_cluster": ["RayCluster"],
            "pulumi_fleet.selection": ["Selection", "select"],
        },
    )

__all__ = [
    "Fleet",
    "FleetArgs",
    "FleetError",
    "Instance",
    "NoRoom",
    "Owner",
    "PolicyError",
    "RayCluster",
    "Selection",
    "SpecError",
    "compare",
    "load_spec",
    "register_policy",
    "select",
]
