"""A record as the text that Pulumi's state keeps. It holds secrets."""

import json
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from fleet_provider.errors import FleetError
from fleet_provider.planning.record import Record
from fleet_provider.spec import Spec, dump_spec, load_spec

STATE_FORMAT = 1


def dump_record(record: Record[Spec]) -> str:
    plain: Record[Any] = replace(record, wish=replace(record.wish, spec=dump_spec(record.wish.spec)))  # type: ignore[arg-type]
    values = _codec().dump_python(plain, mode="json", warnings=False)
    return json.dumps({"format": STATE_FORMAT, **values}, separators=(",", ":"), sort_keys=True)


def load_record(text: object) -> Record[Spec]:
    try:
        values = json.loads(str(text))
        check_format(values["format"])
        record = _codec().validate_python(values)
        return replace(record, wish=replace(record.wish, spec=load_spec(record.wish.spec)))
    except (ValueError, KeyError, TypeError):
        # The parsers' own messages quote the input.
        raise FleetError(
            "The fleet's saved state cannot be read: its `record` output is missing or damaged. Restore the "
            "state from a backup, or drop the resource with `pulumi state delete` and set adopt=True."
        ) from None


def check_format(version: float) -> None:
    if version > STATE_FORMAT:
        raise FleetError(
            f"The fleet's saved state has format {version:g}, and this pulumi-fleet knows formats up to "
            f"{STATE_FORMAT}. Upgrade pulumi-fleet. Nothing was changed."
        )


@cache
def _codec() -> TypeAdapter[Record[Any]]:
    return TypeAdapter(Record[Any])
