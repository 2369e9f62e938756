"""From an HTTP request to the action and parameters that the client's caller wrote."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl

from fleet_sandbox.aws.errors import AwsError, invalid, missing, unmodelled
from fleet_sandbox.aws.wire.models import SERVICES, protocol, service_model
from fleet_sandbox.http import Request

_CREDENTIAL = re.compile(r"Credential=([^/]+)/\d{8}/([^/]*)/([^/]+)/aws4_request")
# Worlds add instance types, and the model lists only some account attributes: their actions judge those.
_OPEN_ENUMS = ("InstanceType", "AccountAttributeName")
_SCALARS: dict[str, Any] = {
    "integer": int,
    "long": int,
    "float": float,
    "double": float,
    "timestamp": datetime.fromisoformat,
    "boolean": {"true": True, "false": False}.__getitem__,
}


@dataclass(frozen=True)
class Signature:
    access_key: str
    region: str
    service: str
    session_token: str | None


def signature(request: Request) -> Signature:
    match = _CREDENTIAL.search(request.headers.get("authorization", ""))
    if not match:
        raise AwsError("MissingAuthenticationToken", "The request is not signed with Signature Version 4.")
    return Signature(match[1], match[2], match[3], request.headers.get("x-amz-security-token"))


def action_name(service: str, request: Request) -> str:
    if protocol(service) == "json":
        return request.headers.get("x-amz-target", "").rpartition(".")[2]
    if protocol(service) == "rest-json":
        model = service_model(service)
        for name in model.operation_names:
            http = model.operation_model(name).http
            if (http["method"], http["requestUri"]) == (request.method, request.path):
                return str(name)
    return _form(request).get("Action", request.path)


def parameters(service: str, action: str, request: Request) -> dict[str, Any]:
    if service not in SERVICES or action not in service_model(service).operation_names:
        return {}
    shape = service_model(service).operation_model(action).input_shape
    if protocol(service).endswith("json"):
        return _json(shape, request.body)
    fields = {key: value for key, value in _form(request).items() if key not in ("Action", "Version")}
    return _structure(shape, _tree(fields), "", protocol(service) == "ec2") if shape else {}


def _json(shape: Any, body: bytes) -> dict[str, Any]:
    try:
        document = json.loads(body or b"{}")
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise AwsError("SerializationException", "The body is not a JSON object.")
    if absent := [name for name in shape.required_members if name not in document]:
        raise AwsError("ValidationException", f"{absent[0]} must not be null")
    return document


def _form(request: Request) -> dict[str, str]:
    return {**request.query, **dict(parse_qsl(request.body.decode(errors="replace"), keep_blank_values=True))}


def _tree(fields: dict[str, str]) -> dict[str, Any]:
    """Nest dotted keys. A node's own value is under the key ''."""
    root: dict[str, Any] = {}
    for key, value in fields.items():
        node = root
        for part in key.split("."):
            if not part:
                raise unmodelled(f"the parameter {key!r}")
            node = node.setdefault(part, {})
        node[""] = value
    return root


def _structure(shape: Any, node: dict[str, Any], path: str, ec2: bool) -> dict[str, Any]:
    names = {}
    for name, member in shape.members.items():
        wire = member.serialization.get("name", name)
        names[member.serialization.get("queryName", wire[0].upper() + wire[1:]) if ec2 else wire] = name
    if unknown := node.keys() - names.keys():
        raise unmodelled(f"the parameter {path}{min(unknown)}")
    value = {names[key]: _value(shape.members[names[key]], node[key], path + key, ec2) for key in node}
    if absent := [name for name in shape.required_members if name not in value]:
        raise missing(path + absent[0])
    return value


def _value(shape: Any, node: dict[str, Any], path: str, ec2: bool) -> Any:
    if shape.type_name == "structure":
        return _structure(shape, node, path + ".", ec2)
    if shape.type_name == "list":
        items = node if ec2 else node.get("member", {})
        if not all(key.isdecimal() for key in items):
            raise invalid(f"{path} must be a numbered list")
        return [_value(shape.member, items[key], f"{path}.{key}", ec2) for key in sorted(items, key=int)]
    if node.keys() != {""}:
        raise unmodelled(f"members of {path}")
    text = node[""]
    if getattr(shape, "enum", None) and shape.name not in _OPEN_ENUMS and text not in shape.enum:
        raise invalid(f"Invalid value '{text}' for {path}")
    try:
        return _SCALARS.get(shape.type_name, str)(text)
    except (KeyError, ValueError):
        raise invalid(f"Invalid value '{text}' for {path}") from None
