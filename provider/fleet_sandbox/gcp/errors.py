"""Google's two ways to fail: an HTTP error at once, or an error inside an operation."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

Json = dict[str, Any]

_STATUS_OF_REASON = {
    "authError": 401,
    "forbidden": 403,
    "accessNotConfigured": 403,
    "quotaExceeded": 403,
    "rateLimitExceeded": 403,
    "notFound": 404,
    "alreadyExists": 409,
    "conditionNotMet": 412,
    "internalError": 500,
    "backendError": 503,
    "insufficientCapacity": 503,
}
_STATUS_OF_CODE = {
    "QUOTA_EXCEEDED": 403,
    "QUOTA_ERROR": 403,
    "PERMISSIONS_ERROR": 403,
    "IAM_PERMISSION_DENIED": 403,
    "RESOURCE_OPERATION_RATE_EXCEEDED": 403,
    "CONDITION_NOT_MET": 412,
    "BACKEND_ERROR": 503,
    "GCE_STOCKOUT": 503,
    "INTERNAL_ERROR": 503,
    "RESOURCE_POOL_EXHAUSTED": 503,
    "VM_MIN_COUNT_NOT_REACHED": 503,
    "ZONE_RESOURCE_POOL_EXHAUSTED": 503,
    "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS": 503,
}


class ApiError(Exception):
    def __init__(self, reason: str, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.status = status or _STATUS_OF_REASON.get(reason, 400)

    def describe(self) -> Json:
        detail = {"message": str(self), "domain": "global", "reason": self.reason}
        return {"error": {"code": self.status, "message": str(self), "errors": [detail]}}


@dataclass(frozen=True)
class Failure:
    """Why an operation failed."""

    code: str
    message: str
    quota_info: Json | None = None

    def describe(self) -> Json:
        status = HTTPStatus(_STATUS_OF_CODE.get(self.code, 400))
        details = [{"quotaInfo": self.quota_info}] if self.quota_info else []
        return {
            "error": {"errors": [{"code": self.code, "message": self.message, "errorDetails": details}]},
            "httpErrorStatusCode": status.value,
            "httpErrorMessage": status.phrase.upper(),
        }


def invalid(field: str, value: object, why: str) -> ApiError:
    return ApiError("invalid", f"Invalid value for field '{field}': '{value}'. {why}")


def not_found(path: str) -> ApiError:
    return ApiError("notFound", f"The resource '{path}' was not found")


def already_exists(path: str) -> ApiError:
    return ApiError("alreadyExists", f"The resource '{path}' already exists")


def not_ready(path: str) -> ApiError:
    return ApiError("resourceNotReady", f"The resource '{path}' is not ready")


def forbidden(permission: str, project: str) -> ApiError:
    return ApiError("forbidden", f"Required 'compute.{permission}' permission for 'projects/{project}'")


def not_modelled(what: str) -> ApiError:
    return ApiError("sandboxNotModelled", f"The sandbox does not model {what}.")


def pool_exhausted(project: str, zone: str) -> Failure:
    return Failure(
        "ZONE_RESOURCE_POOL_EXHAUSTED",
        f"The zone 'projects/{project}/zones/{zone}' does not have enough resources available to fulfill "
        "the request.  Try a different zone, or try again later.",
    )


def quota_exceeded(metric: str, limit: int, region: str | None) -> Failure:
    place = f"in region {region}" if region else "globally"
    info = {
        "metricName": f"compute.googleapis.com/{metric.lower()}",
        "limitName": f"{metric.replace('_', '-')}-per-project{'-region' if region else ''}",
        "limit": limit,
        "dimensions": {"region": region} if region else {"global": "global"},
    }
    return Failure("QUOTA_EXCEEDED", f"Quota '{metric}' exceeded.  Limit: {limit:.1f} {place}.", info)
