"""GPU fleets as code. Public are the names in `__all__`, `pulumi_fleet.args` and `pulumi_fleet.native`."""

from fleet_provider.errors import FleetError
from fleet_provider.planning.amendments import PolicyError
from fleet_provider.planning.identity import Owner
from fleet_provider.planning.selection import NoRoom
from fleet_provider.spec import SpecError, compare, load_spec
from pulumi_fleet.args import FleetArgs
from pulumi_fleet.fleet import Fleet
from pulumi_fleet.outputs import Instance
from pulumi_fleet.policy import register_policy
from pulumi_fleet.ray_cluster import RayCluster
from pulumi_fleet.selection import Selection, select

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
