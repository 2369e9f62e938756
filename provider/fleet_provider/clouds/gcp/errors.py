"""Classifies Google's errors. They come at once with a camelCase reason, or in an operation with a code."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fleet_provider.model.cloud_errors import CloudError, Kind

if TYPE_CHECKING:
    from google.api_core.exceptions import GoogleAPICallError
    from google.cloud.compute_v1 import Operation

LOGIN_REMEDY = (
    "Run `gcloud auth application-default login`, or set GOOGLE_CREDENTIALS or GOOGLE_OAUTH_ACCESS_TOKEN. "
    "If the stack has `gcp:accessToken` or `gcp:credentials`, renew that instead."
)
GANG_MISSED = "VM_MIN_COUNT_NOT_REACHED"

_CODES: dict[Kind, tuple[str, ...]] = {
    "capacity": (
        "ZONE_RESOURCE_POOL_EXHAUSTED",
        "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS",
        "RESOURCE_POOL_EXHAUSTED",
        "insufficientCapacity",
        "GCE_STOCKOUT",
        "INFEASIBLE",
        GANG_MISSED,
    ),
    "quota": ("QUOTA_EXCEEDED", "QUOTA_ERROR", "quotaExceeded"),
    "region": ("IP_SPACE_EXHAUSTED", "IP_SPACE_EXHAUSTED_WITH_DETAILS"),
    "permission": ("PERMISSIONS_ERROR", "IAM_PERMISSION_DENIED"),
    "transient": (
        "RESOURCE_OPERATION_RATE_EXCEEDED",
        "RATE_LIMIT_EXCEEDED",
        "RESOURCE_NOT_READY",
        "INTERNAL_ERROR",
        "BACKEND_ERROR",
        "rateLimitExceeded",
        "userRateLimitExceeded",
        "resourceNotReady",
    ),
    "in-use": ("RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "resourceInUseByAnotherResource"),
    "conflict": ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS", "alreadyExists"),
}
_KIND_OF_CODE = {code: kind for kind, codes in _CODES.items() for code in codes}
_KIND_OF_STATUS: dict[int, Kind] = {
    401: "credentials",
    403: "permission",
    408: "transient",
    409: "conflict",
    429: "transient",
}

# These share their codes with unrelated faults. All the phrases of a row must occur. Their spaces keep
# them from matching the name of a resource.
_PHRASES: tuple[tuple[Kind, tuple[str, ...]], ...] = (
    ("in-use", ("is already being used by",)),
    ("not-offered", ("constraints/gcp.resourcelocations",)),
    ("not-offered", ("location", "is not found or access is unauthorized")),
    ("permission", ("constraints/",)),
    ("reservation", ("reservation", "available resources")),
    ("reservation", ("reservation", "not exist")),
    ("reservation", ("reservation", "ready state")),
    ("not-offered", ("machine type", "does not exist in zone")),
    ("not-offered", ("scheduling.provisioningmodel'",)),
    ("not-offered", ("provisioning model", "not support")),
    ("capacity", (" preempted",)),
    ("capacity", ("due to preemption",)),
    ("transient", ("fingerprint ",)),
)
_GLOBAL_QUOTA = ("_all_regions", "globally")
# Google's guide to reservations lists these, and not whether they come as the code or in the message.
_CAUSE = re.compile(r"\b(GCE_STOCKOUT|INFEASIBLE|QUOTA_ERROR)\b")
# The codes that we know and leave to their HTTP status, in either spelling.
_GENERAL_CODE = re.compile(
    r"invalid|bad_?request|required|parse|field_?size|condition_?not_?met|backend_?error|http ", re.IGNORECASE
)
_CONSTRAINT_REMEDIES = {
    "vmExternalIpAccess": "Set `gcp.public_ips` to false, and reach the nodes by a route or a jump host.",
    "trustedImageProjects": "Set `gcp.image` to an image that your organisation allows.",
}


class NotFound(CloudError):
    """The resource does not exist. For a delete, that is success."""


def classify(code: str, message: str, status: int) -> CloudError:
    text = message.lower()
    cause = _CAUSE.search(message)
    kind = _KIND_OF_CODE.get(cause[0] if cause else code)
    if kind == "quota" and any(sign in text for sign in _GLOBAL_QUOTA):
        kind = "cloud-quota"
    if kind is None or kind == "capacity":
        kind = next((each for each, phrases in _PHRASES if all(part in text for part in phrases)), kind)
    kind = kind or _KIND_OF_STATUS.get(status, "transient" if status >= 500 else None)
    remedies = (_CONSTRAINT_REMEDIES.get(name) for name in constraints_in(message))
    message = " ".join([message, *filter(None, remedies)])
    if kind == "credentials":
        message = f"{message} {LOGIN_REMEDY}"
    missing = status == 404 or code in ("notFound", "RESOURCE_NOT_FOUND")
    return (NotFound if missing else CloudError)(kind or "request", code, message)


def constraints_in(message: str) -> frozenset[str]:
    """Returns the organisation's constraints that an error names, without `compute.` or `managed.`."""
    return frozenset(re.findall(r"constraints/compute\.(?:managed\.)?(\w+)", message))


def is_unknown(error: CloudError) -> bool:
    """Returns whether it is a "request" error only because we do not know its code."""
    return error.kind == "request" and not (isinstance(error, NotFound) or _GENERAL_CODE.match(error.code))


def failure_of(operation: "Operation") -> CloudError | None:
    """Returns why a finished operation failed, preferring a cause to its consequence."""
    status = operation.http_error_status_code
    errors = sorted(operation.error.errors, key=lambda error: error.code == GANG_MISSED)
    if errors:
        return classify(errors[0].code, errors[0].message, status)
    return classify(f"HTTP {status}", operation.http_error_message, status) if status >= 400 else None


@contextmanager
def translated() -> Iterator[None]:
    """Turn whatever one HTTP exchange raises into a CloudError."""
    from google.api_core.exceptions import GoogleAPICallError
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.protobuf.json_format import ParseError

    try:
        yield
    except GoogleAPICallError as error:
        raise _refusal(error) from None
    except (OSError, TransportError, ParseError, UnicodeDecodeError) as error:
        raise CloudError("transient", type(error).__name__, f"No clear answer from Google: {error}") from None
    except GoogleAuthError as error:
        kind: Kind = "transient" if error.retryable else "credentials"
        raise CloudError(kind, type(error).__name__, f"{error.args[0]} {LOGIN_REMEDY}") from None


def _refusal(error: "GoogleAPICallError") -> CloudError:
    status = int(error.code or 0)
    detail = next((entry for entry in error.errors if isinstance(entry, dict)), {})
    code, message = detail.get("reason", f"HTTP {status}"), detail.get("message", error.message)
    return classify(code, message, status)
