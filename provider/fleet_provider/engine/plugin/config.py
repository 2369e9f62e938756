"""A provider's settings. They also fill in the context, which only a Python program sends."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, ValidationError, field_validator

from fleet_provider.engine.plugin import PACKAGE
from fleet_provider.engine.plugin.wire import Values, as_sent, revealed, secret
from fleet_provider.engine.request import CONTEXT, ResourceInputs
from fleet_provider.errors import FleetError
from fleet_provider.planning.stack_config import overridden
from fleet_provider.spec import UNKNOWN, AssumeRole, has_unknowns
from fleet_provider.spec.base import Model
from fleet_provider.spec.errors import dotted, suggestion

_ENGINE_SETTINGS = ("version", "pluginDownloadURL", "pluginChecksums")


class ProviderConfig(Model):
    """Defaults for the fleets and functions that use this provider. A fleet's own fields win."""

    aws_region: str | None = Field(None, description="The AWS region of a fleet that names none.")
    aws_profile: str | None = Field(None, description="A profile from the AWS config.")
    aws_assume_role: AssumeRole | None = Field(None, description="A role to assume: its ARN, or a mapping.")
    gcp_region: str | None = Field(None, description="The GCP region of a fleet that names none.")
    gcp_project: str | None = Field(None, description="The GCP project.")
    organization: str | None = Field(
        None, description="The Pulumi organisation in each fleet's owner. A Python program knows it already."
    )

    @field_validator("aws_assume_role", mode="before")
    @classmethod
    def _from_json(cls, value: object) -> object:
        """Parses a mapping that came as JSON, as stack config and some languages' SDKs send it."""
        return json.loads(value) if isinstance(value, str) and value.startswith("{") else value

    @classmethod
    def of(cls, values: Values) -> Self:
        given = {
            name: value
            for name, value in revealed(values).items()
            if name not in _ENGINE_SETTINGS and not name.startswith("__") and not has_unknowns(value)
        }
        if unknown := sorted(given.keys() - cls.model_fields.keys()):
            hint = suggestion(unknown[0], list(cls.model_fields))
            raise FleetError(f"`{unknown[0]}` is not a setting of the fleet provider; {hint}")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = fault["msg"].removeprefix("Value error, ")
            raise FleetError(f"The fleet provider's `{dotted(fault['loc'])}` is invalid: {cause}") from None

    def request(self, inputs: Values, urn: str = "") -> ResourceInputs:
        context = revealed(context_in(inputs))
        context.setdefault("env", _inherited(revealed(inputs.get("env"))))
        settings = self.model_dump(exclude_none=True)
        if organization := settings.pop("organization", None):
            context["organization"] = organization
        config = overridden(context.get("config") or {}, settings)
        return ResourceInputs.of({**as_sent(inputs), CONTEXT: context | {"config": config}}, urn)


def own_settings(values: Values, urn: str) -> Values:
    """Leaves out the config of a project named `fleet`, all of which its default provider is given."""
    _, project, _, name = urn.split("::", 3) if urn else [""] * 4
    if project != PACKAGE or not re.fullmatch(r"default(_.*)?", name):
        return values
    known = {*ProviderConfig.model_fields, *_ENGINE_SETTINGS}
    return {key: value for key, value in values.items() if key in known or key.startswith("__")}


def context_in(inputs: Values) -> Values:
    context = inputs.get(CONTEXT) or {}
    if context is UNKNOWN:
        # Before it replaces a resource, the engine blanks each whole input that depends on it.
        return {"env": UNKNOWN}
    if not isinstance(context, dict):
        raise FleetError(f"`{CONTEXT}` is not a field of a fleet.")
    return context


def with_secret_role(values: Values) -> Values:
    role = values.get("aws_assume_role")
    return values | {"aws_assume_role": secret(role)} if "external_id" in str(revealed(role)) else values


def _inherited(env: Any) -> dict[str, str]:
    names = env if isinstance(env, Mapping | list) else [env]
    bare = [name for name in names if not isinstance(env, Mapping) or env[name] is None]
    return {name: os.environ[name] for name in bare if isinstance(name, str) and name in os.environ}
