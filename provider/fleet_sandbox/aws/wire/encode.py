"""From a result or an error to an HTTP response."""

import json
from datetime import datetime
from typing import Any
from uuid import uuid4
from xml.sax.saxutils import escape

from fleet_sandbox.aws.errors import AwsError
from fleet_sandbox.aws.wire.models import protocol, service_model
from fleet_sandbox.http import Response


def result(service: str, action: str, value: dict[str, Any]) -> Response:
    model = service_model(service)
    shape = model.operation_model(action).output_shape
    if protocol(service).endswith("json"):
        return _json_response(200, _json(shape, value))
    members = _xml(shape, value) if shape else "<return>true</return>"
    if protocol(service) == "ec2":
        body = f"<requestId>{uuid4()}</requestId>{members}"
    else:
        metadata = f"<ResponseMetadata><RequestId>{uuid4()}</RequestId></ResponseMetadata>"
        body = f"<{action}Result>{members}</{action}Result>{metadata}"
    namespace = model.metadata["xmlNamespace"]
    return _xml_response(200, f'<{action}Response xmlns="{namespace}">{body}</{action}Response>')


def failure(service: str, error: AwsError) -> Response:
    if protocol(service).endswith("json"):
        return _json_response(error.status, {"__type": error.code, "message": error.message})
    detail = f"<Error><Code>{escape(error.code)}</Code><Message>{escape(error.message)}</Message></Error>"
    if protocol(service) == "ec2":
        body = f"<Response><Errors>{detail}</Errors><RequestID>{uuid4()}</RequestID></Response>"
    else:
        body = f"<ErrorResponse>{detail}<RequestId>{uuid4()}</RequestId></ErrorResponse>"
    return _xml_response(error.status, body)


def _xml_response(status: int, body: str) -> Response:
    document = '<?xml version="1.0" encoding="UTF-8"?>\n' + body
    return Response(status, {"Content-Type": "text/xml;charset=UTF-8"}, document.encode())


def _json_response(status: int, body: object) -> Response:
    headers = {"Content-Type": "application/x-amz-json-1.1", "x-amzn-RequestId": str(uuid4())}
    return Response(status, headers, json.dumps(body).encode())


def _xml(shape: Any, value: Any) -> str:
    if shape.type_name == "structure":
        return "".join(_element(shape.members[k], k, v) for k, v in value.items() if v is not None)
    if shape.type_name == "list":
        return "".join(_element(shape.member, "member", item) for item in value)
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    if isinstance(value, bool):
        return str(value).lower()
    return escape(str(value), {"\r": "&#13;"})


def _element(shape: Any, default_name: str, value: Any) -> str:
    name = shape.serialization.get("name", default_name)
    return f"<{name}>{_xml(shape, value)}</{name}>"


def _json(shape: Any, value: Any) -> Any:
    if shape.type_name == "structure":
        return {k: _json(shape.members[k], v) for k, v in value.items() if v is not None}
    if shape.type_name == "list":
        return [_json(shape.member, item) for item in value]
    return value.timestamp() if isinstance(value, datetime) else value
