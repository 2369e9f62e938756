"""GPU fleets as code. Only the names in `__all__`, and the types in `pulumi_fleet.args`, are public."""

from fleet_provider.spec import SpecError, compare, load_spec
from pulumi_fleet.args import FleetArgs
from pulumi_fleet.fleet import Fleet
from pulumi_fleet.outputs import Instance

__all__ = ["Fleet", "FleetArgs", "Instance", "SpecError", "compare", "load_spec"]
