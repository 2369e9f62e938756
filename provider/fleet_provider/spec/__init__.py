"""Defines what a user can ask for: the models, their shorthand, fleet files and the update rule."""

from typing import TYPE_CHECKING

from fleet_provider import startup

from .backends import BACKENDS, Backend
from .errors import Problem, SpecError
from .secrets import map_secrets
from .unknown import UNKNOWN, has_unknowns

if TYPE_CHECKING:
    from .autostop import Autostop
    from .cloud import CloudSpec
    from .cloud_options import AssumeRole, AwsOptions, GcpOptions
    from .cloud_values import Login, Nodes, PortRange, Price, Retry
    from .comparison import Change, Comparison, compare
    from .fleet import FleetSpec, Timeouts
    from .host_match import HostMatch, match_hosts
    from .loader import Spec, dump_spec, load_spec, spec_warnings, validate_partial
    from .partial import compare_partial
    from .resources import Cpu, Disk, Gpu, Range, Resources
    from .ssh import JumpHost, SshConfig, SshHost, SshSpec
    from .users import User, user_id
    from .yaml_file import read_fleet_file
else:
    # A stack program marks its secrets, and needs neither the models nor pydantic for that.
    __getattr__, __dir__ = startup.on_first_use(
        __name__,
        {
            ".autostop": ["Autostop"],
            ".cloud": ["CloudSpec"],
            ".cloud_options": ["AssumeRole", "AwsOptions", "GcpOptions"],
            ".cloud_values": ["Login", "Nodes", "PortRange", "Price", "Retry"],
            ".comparison": ["Change", "Comparison", "compare"],
            ".fleet": ["FleetSpec", "Timeouts"],
            ".host_match": ["HostMatch", "match_hosts"],
            ".loader": ["Spec", "dump_spec", "load_spec", "spec_warnings", "validate_partial"],
            ".partial": ["compare_partial"],
            ".resources": ["Cpu", "Disk", "Gpu", "Range", "Resources"],
            ".ssh": ["JumpHost", "SshConfig", "SshHost", "SshSpec"],
            ".users": ["User", "user_id"],
            ".yaml_file": ["read_fleet_file"],
        },
    )

__all__ = [
    "BACKENDS",
    "UNKNOWN",
    "AssumeRole",
    "Autostop",
    "AwsOptions",
    "Backend",
    "Change",
    "CloudSpec",
    "Comparison",
    "Cpu",
    "Disk",
    "FleetSpec",
    "GcpOptions",
    "Gpu",
    "HostMatch",
    "JumpHost",
    "Login",
    "Nodes",
    "PortRange",
    "Price",
    "Problem",
    "Range",
    "Resources",
    "Retry",
    "Spec",
    "SpecError",
    "SshConfig",
    "SshHost",
    "SshSpec",
    "Timeouts",
    "User",
    "compare",
    "compare_partial",
    "dump_spec",
    "has_unknowns",
    "load_spec",
    "map_secrets",
    "match_hosts",
    "read_fleet_file",
    "spec_warnings",
    "user_id",
    "validate_partial",
]
