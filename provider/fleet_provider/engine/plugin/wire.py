"""Converts between Pulumi's property values and Python values, and keeps secrets and unknowns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from google.protobuf import json_format
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime import rpc

from fleet_provider.spec import UNKNOWN

Values = dict[str, Any]


@dataclass(frozen=True)
class Secret:
    value: Any = field(repr=False)


def secret(value: Any) -> Any:
    return value if value is None or isinstance(value, Secret) else Secret(value)


def holds_secret(value: Any) -> bool:
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    return isinstance(value, Secret) or any(map(holds_secret, items))


def revealed(value: Any) -> Any:
    if isinstance(value, Secret):
        return revealed(value.value)
    if isinstance(value, Mapping):
        return {key: revealed(item) for key, item in value.items()}
    return [revealed(item) for item in value] if isinstance(value, list) else value


def decode(struct: Struct) -> Values:
    return {name: _decoded(value) for name, value in json_format.MessageToDict(struct).items()}


def encode(values: Mapping[str, Any]) -> Struct:
    struct = Struct()
    struct.update(as_sent(values))
    return struct


def _decoded(value: Any) -> Any:
    if rpc.is_rpc_secret(value):
        return Secret(_decoded(value.get("value")))
    if isinstance(value, dict):
        return {key: _decoded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return UNKNOWN if value == rpc.UNKNOWN else value


def as_sent(value: Any) -> Any:
    if isinstance(value, Secret):
        return rpc.wrap_rpc_secret(as_sent(value.value))
    if isinstance(value, Mapping):
        return {key: as_sent(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_sent(item) for item in value]
    return rpc.UNKNOWN if value is UNKNOWN else value
