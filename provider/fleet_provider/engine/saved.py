"""A record as the outputs that Pulumi saves, and back."""

from collections.abc import Mapping
from typing import Any

from fleet_provider.lifecycle.outputs import generated_key, public_outputs
from fleet_provider.lifecycle.store.record_codec import STATE_FORMAT, check_format, dump_record, load_record
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import Spec

SECRET_OUTPUTS = ("private_key", "record")


def outputs_of(record: FleetRecord[Spec]) -> dict[str, Any]:
    """`SECRET_OUTPUTS` must be marked secret."""
    secret = {"private_key": generated_key(record), "record": dump_record(record)}
    return {**public_outputs(record), **secret, "format": STATE_FORMAT}


def record_in(outputs: Mapping[str, Any]) -> FleetRecord[Spec]:
    if isinstance(version := outputs.get("format"), int | float):
        check_format(version)
    return load_record(outputs.get("record"))
