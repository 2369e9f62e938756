"""The metadata server that cloud nodes ask about themselves. The first part of a path says who asks."""

from collections.abc import Callable, Mapping

from fleet_sandbox.http import Request, Response

_GCP, _AWS = "computeMetadata/", "latest/"
_AWS_TOKEN = "sandbox-imds-token"


class Metadata:
    def __init__(self, facts_of: Callable[[str], Mapping[str, str]]) -> None:
        self._facts_of = facts_of

    def handle(self, request: Request) -> Response:
        number, _, path = request.path.removeprefix("/").partition("/")
        facts, headers = self._facts_of(number), request.headers
        if (request.method, path) == ("PUT", f"{_AWS}api/token") and any(
            key.startswith(_AWS) for key in facts
        ):
            has_lifetime = "x-aws-ec2-metadata-token-ttl-seconds" in headers
            return Response(200, body=_AWS_TOKEN.encode()) if has_lifetime else Response(400)
        if request.method != "GET" or path not in facts:
            return Response(404)
        if path.startswith(_GCP) and headers.get("metadata-flavor") != "Google":
            return Response(403)
        if path.startswith(_AWS) and headers.get("x-aws-ec2-metadata-token") != _AWS_TOKEN:
            return Response(401)
        return Response(200, body=facts[path].encode())


def variables(url: str, number: str) -> dict[str, str]:
    """Keep a guest's programs from the real metadata server of the machine that they run on."""
    return {
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"{url}/{number}/",
        "GCE_METADATA_HOST": f"{url.removeprefix('http://')}/{number}",
    }
