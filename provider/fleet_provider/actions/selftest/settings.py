"""Turns the user's choices into the fields of a selftest's fleets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from fleet_provider.errors import FleetError
from fleet_provider.model.capacity import Offer
from fleet_provider.spec import BACKENDS, Backend, CloudSpec, SpecError, dump_spec, load_spec, read_fleet_file

Role = Literal["main", "reservation", "gpu", "spot"]

ENV_NAME = "PULUMI_FLEET_SELFTEST"
"""Each node gets this variable, whose value is the fleet's name."""

_ACCOUNT_FIELDS = (
    "regions",
    "availability_zones",
    "login",
    "source_ranges",
    "tags",
    "timeouts",
    "prices",
    "max_price",
)
_MACHINE_FIELDS = ("resources", "instance_types", "placement")
_SHORTEST_LIFE, _TIME_FOR_STEPS = 3600, 600


@dataclass(frozen=True)
class Settings:
    backend: Backend
    roles: tuple[Role, ...]
    """The fleets to make, in order. Spot comes last, as an account is likeliest to refuse that."""
    reservation: str | None
    base: CloudSpec = field(repr=False)
    """The user's file, or the defaults."""
    given: tuple[str, ...]
    """The fields that the file has."""

    @classmethod
    def of(
        cls,
        backend: str,
        file: Path | None = None,
        region: str | None = None,
        *,
        gpu: bool = False,
        spot: bool = True,
        reservation: str | None = None,
    ) -> Self:
        chosen = next((name for name in BACKENDS if name == backend.strip().lower()), None)
        if chosen is None:
            raise FleetError(f"--backend must be {' or '.join(BACKENDS)}, not {backend!r}.")
        try:
            given = tuple(read_fleet_file(file)) if file else ()
            if "ssh_config" in given:
                raise FleetError(f"{file} describes SSH hosts. Give the file of a cloud fleet.")
            # No count of nodes but 0 goes with every list of volumes. No fleet here takes the file's mounts.
            base = load_spec(file or {}, {"nodes": 0, "backends": list(BACKENDS), "regions": region})
            if reservation is not None:
                load_spec({"nodes": 1, "reservation": reservation})
        except SpecError as error:
            raise FleetError(str(error)) from None
        assert isinstance(base, CloudSpec)
        wanted: dict[Role, bool] = {"main": True, "reservation": bool(reservation), "gpu": gpu, "spot": spot}
        return cls(chosen, tuple(role for role in wanted if wanted[role]), reservation, base, given)

    @property
    def unused(self) -> tuple[str, ...]:
        """The file's fields that no fleet of the selftest takes."""
        used = {name for role in self.roles for name in self._taken(role)}
        return tuple(name for name in self.given if name not in {*used, "type"})

    @property
    def lifetime(self) -> float:
        """The seconds after which a node ends itself, in case the selftest is killed."""
        timeouts = self.base.timeouts
        return max(_SHORTEST_LIFE, timeouts.ready + timeouts.setup + _TIME_FOR_STEPS)

    @property
    def longest_life(self) -> float:
        """A node whose launch was killed also waits out the time that the launch had."""
        return self.lifetime + self.base.timeouts.ready + self.base.timeouts.setup

    def fields(self, role: Role, name: str) -> dict[str, Any]:
        """Returns the fleet's fields, at its largest size."""
        # The user's own image runs only on the processor that it was built for.
        arch = self.base.resources.cpu.arch if self.base.options(self.backend).image else "x86"
        own: dict[str, Any] = {
            "name": name,
            "backends": [self.backend],
            "nodes": 2 if role in ("main", "spot") else 1,
            "env": {ENV_NAME: name},
            "autostop": {"idle": self.lifetime, "wait_for": "none", "down": True},
            "resources": {"cpu": arch, "memory": "2GB..", "disk": "10GB.."},
        }
        if role == "main":
            own |= {"updates": "extended", "setup": "true"}
        elif role == "spot":
            own |= {"spot_policy": "spot"}
        elif role == "reservation":
            own |= {"reservation": self.reservation, "resources": {}}
        else:
            own |= {"resources": {"cpu": arch, "gpu": {"vendor": "nvidia", "count": 1}}}
        return own | self._taken(role)

    def _taken(self, role: Role) -> dict[str, Any]:
        names = [*_ACCOUNT_FIELDS, self.backend]
        # The machines of a file with a reservation would be dear outside it.
        describes_gpus = bool(self.base.resources.gpu) and not self.base.reservation
        if (role == "reservation" and self.base.reservation) or (role == "gpu" and describes_gpus):
            names += _MACHINE_FIELDS
        return {name: value for name, value in dump_spec(self.base).items() if name in names}


def pinned(fields: Mapping[str, Any], offer: Offer) -> dict[str, Any]:
    """Limits a fleet to the offer's kind of machine and its region, so that no failover adds to the cost."""
    resources, gpus = dict(fields["resources"]), offer.machine.gpus
    if gpus and "gpu" in resources:
        resources["gpu"] = {"name": [gpus.name], "count": gpus.count}
    return {
        **fields,
        "resources": resources,
        "instance_types": [offer.machine.name],
        "regions": [offer.region],
    }
