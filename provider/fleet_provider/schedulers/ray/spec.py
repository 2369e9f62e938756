"""The fields of a Ray cluster, and their validation."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, field_validator

from fleet_provider.spec.base import Model, earlier
from fleet_provider.spec.errors import Problem, SpecError, dotted, suggestion
from fleet_provider.spec.scalars import Flag, Port, TimeLimit, listed, matching
from fleet_provider.spec.unknown import has_unknowns

_OUR_OPTIONS = (
    *("--head", "--address", "--port", "--node-ip-address", "--node-name", "--block", "--temp-dir"),
    *("--include-dashboard", "--dashboard-host", "--dashboard-port"),
)

Line = Annotated[str, BeforeValidator(matching(r"[^\r\n]+", "one line of text"))]
Lines = Annotated[tuple[Line, ...], BeforeValidator(listed)]


class RaySpec(Model):
    python: Line | None = None
    packages: Lines = Field((), repr=False)
    start_options: Lines = ()
    port: Port = 6379
    dashboard_port: Port = Field(8265, validate_default=True)
    force_destroy: Flag = False
    timeout: TimeLimit = 900.0

    @property
    def beacon_port(self) -> int:
        """The port on which the head tells the workers whether a job is running."""
        return self.port + 1

    @field_validator("start_options")
    @classmethod
    def _reject_our_options(cls, options: tuple[str, ...]) -> tuple[str, ...]:
        for name in (option.partition("=")[0] for option in options):
            if name in _OUR_OPTIONS:
                raise ValueError(f"has {name}, which pulumi-fleet sets itself; remove it")
            if name.startswith("--") and " " in name:
                raise ValueError(f"has a space after {name.split()[0]}; write --OPTION=VALUE")
        return options

    @field_validator("port")
    @classmethod
    def _keep_next_port_free(cls, port: int) -> int:
        if port == 65535:
            raise ValueError("must be below 65535, as the next port is used too")
        return port

    @field_validator("dashboard_port")
    @classmethod
    def _differ_from_other_ports(cls, port: int, info: ValidationInfo) -> int:
        if (first := earlier(info).get("port")) and port in (first, first + 1):
            raise ValueError("must differ from `port`, and from the port after that")
        return port


def load_ray_spec(fields: Mapping[str, object]) -> RaySpec:
    """Validates the fields, or raises SpecError. A field that is not known yet keeps its default."""
    try:
        return RaySpec.model_validate(
            {name: value for name, value in fields.items() if not has_unknowns(value)}
        )
    except ValidationError as error:
        problems = [
            Problem(
                dotted(detail["loc"]),
                f"is not a known field; {suggestion(str(detail['loc'][0]), list(RaySpec.model_fields))}"
                if detail["type"] == "extra_forbidden"
                else detail["msg"].removeprefix("Value error, "),
            )
            for detail in error.errors(include_url=False)
        ]
    raise SpecError(problems, "The Ray cluster")
