"""What exists when a sandbox starts."""

from collections.abc import Mapping
from ipaddress import IPv4Network
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from fleet_sandbox.aws.world import AwsWorld
from fleet_sandbox.faults import Fault
from fleet_sandbox.gcp.world import GcpWorld
from fleet_sandbox.guests import Hardware

_HostName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9.-]{0,62}$")]


class WorldError(ValueError):
    """A world that cannot be read or is not valid."""


class Rack(BaseModel):
    """Identical SSH hosts. They report addresses in `network`, which is never contacted."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    hosts: tuple[_HostName, ...] = ("gpu1", "gpu2", "gpu3", "gpu4")
    user: str = Field(default="ml", pattern=r"^[a-z_][a-z0-9_-]{0,31}$")
    cpus: int = Field(default=64, ge=1)
    memory_gb: float = Field(default=1024, gt=0, allow_inf_nan=False)
    gpu_name: str = Field(default="H100", pattern=r"^[\w .-]+$")
    gpu_count: int = Field(default=8, ge=0, le=64)
    gpu_memory_mib: int = Field(default=81559, ge=1)
    infiniband_ports: int = Field(default=0, ge=0, le=64)
    network: IPv4Network = IPv4Network("10.42.0.0/24")

    @model_validator(mode="after")
    def _hosts_fit(self) -> Self:
        if twice := sorted({name for name in self.hosts if self.hosts.count(name) > 1}):
            raise ValueError(f"{', '.join(twice)} is in `hosts` twice")
        if len(self.hosts) > self.network.num_addresses - 12:
            raise ValueError(f"{self.network} is too small for {len(self.hosts)} hosts; widen `network`")
        return self

    @property
    def hardware(self) -> Hardware:
        gpus = self.gpu_name, self.gpu_count, self.gpu_memory_mib
        return Hardware(self.cpus, self.memory_gb, *gpus, infiniband_ports=self.infiniband_ports)

    @property
    def interfaces(self) -> dict[str, str]:
        """Each host's address and prefix length, from the network's .11 on."""
        return {name: f"{self.network[11 + n]}/{self.network.prefixlen}" for n, name in enumerate(self.hosts)}


class World(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    rack: Rack = Field(default_factory=Rack)
    aws: AwsWorld = Field(default_factory=AwsWorld)
    gcp: GcpWorld = Field(default_factory=GcpWorld)
    faults: tuple[Fault, ...] = ()
    boot_seconds: float = Field(default=0, ge=0, allow_inf_nan=False)


WorldSource = World | Mapping[str, Any] | str | PathLike[str] | None


def load_world(source: WorldSource) -> World:
    """Take a world from a YAML file or a mapping. What it leaves out is as in the default world."""
    if isinstance(source, World):
        return source
    if isinstance(source, str | PathLike):
        return _validate(_read(Path(source)), f"The world in {source}")
    return _validate(source, "The world")


def describe_problems(error: ValidationError) -> str:
    lines = []
    for problem in error.errors():
        path = ".".join(str(part) for part in problem["loc"])
        unknown = problem["type"] == "extra_forbidden"
        reason = "unknown key; remove it or correct its spelling" if unknown else problem["msg"]
        lines.append(f"  {path}{': ' if path else ''}{reason.removeprefix('Value error, ')}")
    return "\n".join(lines)


def _read(path: Path) -> object:
    try:
        with path.open("rb") as file:
            return yaml.safe_load(file)
    except OSError as error:
        raise WorldError(f"Cannot read the world file {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise WorldError(f"The world file {path} is not valid YAML: {error}") from None


def _validate(data: object, subject: str) -> World:
    if data is not None and not isinstance(data, Mapping):
        raise WorldError(f"{subject} must be a mapping, with any of: {', '.join(World.model_fields)}.")
    try:
        return World.model_validate(dict(data or {}))
    except ValidationError as error:
        raise WorldError(f"{subject} is not valid:\n{describe_problems(error)}") from None
