"""Reads the stack's settings for Pulumi's own AWS and GCP providers, which fleets follow too."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from fleet_provider.errors import FleetError

if TYPE_CHECKING:
    from fleet_provider.model.desired import StackConfig


def settings_in(get: Callable[[str], str | None]) -> dict[str, Any]:
    """Returns the settings by their names in `StackConfig`. `get` reads a key such as `aws:region`."""
    roles = _structure(get, "aws:assumeRoles") or _structure(get, "aws:assumeRole") or []
    roles = roles if isinstance(roles, list) else [roles]
    if len(roles) > 1:
        raise FleetError(
            "A fleet cannot follow a chain in `aws:assumeRoles`. Put the chain in an AWS profile."
        )
    values = {
        "aws_region": get("aws:region"),
        "aws_profile": get("aws:profile"),
        "aws_assume_role": _role(roles[0]) if roles else None,
        "gcp_region": get("gcp:region") or (get("gcp:zone") or "").rpartition("-")[0],
        "gcp_project": get("gcp:project"),
    }
    return {name: value for name, value in values.items() if value}


def config_of(settings: Mapping[str, Any]) -> "StackConfig":
    # Every stack program imports this module, and should not wait for the models.
    from fleet_provider.model.desired import StackConfig
    from fleet_provider.spec import AssumeRole

    given = dict(settings)
    role = given.pop("aws_assume_role", None)
    try:
        return StackConfig(**given, aws_assume_role=AssumeRole.model_validate(role) if role else None)
    except ValueError:
        raise FleetError(
            "The stack's `aws:assumeRole` needs a `roleArn` such as arn:aws:iam::ACCOUNT:role/NAME."
        ) from None


def _structure(get: Callable[[str], str | None], key: str) -> Any:
    """Returns the key's value as JSON. Any other text is returned as it is, and taken for a role's ARN."""
    text = get(key)
    try:
        return json.loads(text or "null")
    except ValueError:
        return text


def _role(given: object) -> object:
    if not isinstance(given, Mapping):
        return given
    external_id = given.get("externalId")
    return {
        "role_arn": given.get("roleArn", ""),
        "session_name": given.get("sessionName"),
        "external_id": str(external_id) if external_id else None,
    }
