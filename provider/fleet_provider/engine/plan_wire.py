"""Sends a plan from the provider to `pulumi-fleet preview`, as a message under its resource.

That way it passes the engine's own filter for the stack's secret config, and needs no file or port.
"""

import os

from pydantic import TypeAdapter, ValidationError

from fleet_provider.planning.preview.plan import Plan

ASKING = "PULUMI_FLEET_PLANS_AS_JSON"
PREFIX = "pulumi-fleet plan 1: "
REPLACED_BY_ENGINE = (
    "Pulumi replaces it, for `--replace`, a resource option, or a resource that it depends on"
)


def is_asked_for() -> bool:
    return bool(os.environ.get(ASKING))


def encode(plan: Plan) -> str:
    # Pulumi reads `<{%…%}>` as a colour.
    return PREFIX + TypeAdapter(Plan).dump_json(plan).decode().replace("<", "\\u003c")


def decode(message: str) -> Plan | None:
    """Returns the plan, or None if the engine's filter damaged it or another release wrote it."""
    try:
        return TypeAdapter(Plan).validate_json(message.partition(PREFIX)[2])
    except ValidationError:
        return None
