"""Injected faults, in Google's words."""

from fleet_sandbox.faults import Fault
from fleet_sandbox.gcp.errors import ApiError, Failure, forbidden, pool_exhausted, quota_exceeded
from fleet_sandbox.gcp.state import Context

_STARTING = ("instances.bulkInsert", "instances.start")
_INTERNAL = "Internal error. Please try again or contact Google Support."


def http_error(fault: Fault, action: str, project: str) -> ApiError:
    """A fault's `code` is a reason such as `notFound`, or an HTTP status."""
    usual = {
        "throttle": ApiError("rateLimitExceeded", "Rate Limit Exceeded"),
        "deny": forbidden(action, project),
    }.get(fault.effect, ApiError("backendError", _INTERNAL))
    code, message = fault.code or usual.reason, fault.message or str(usual)
    return ApiError(usual.reason, message, int(code)) if code.isdecimal() else ApiError(code, message)


def operation_failure(context: Context, action: str) -> Failure | None:
    """The failure of a change that is accepted but never carried out."""
    if not (fault := context.fault):
        return None
    if fault.effect == "error" and is_operation_code(fault):
        usual = Failure("INTERNAL_ERROR", _INTERNAL)
    elif fault.effect == "no-capacity" and action in (*_STARTING, "disks.insert"):
        usual = pool_exhausted(context.project, context.place)
    elif fault.effect == "no-quota" and action in _STARTING:
        usual = quota_exceeded("CPUS", 0, context.world.zones[context.place])
    elif fault.effect == "no-quota" and action in ("disks.insert", "disks.resize"):
        usual = quota_exceeded("SSD_TOTAL_GB", 0, context.world.zones[context.place])
    elif fault.effect == "no-quota" and action == "disks.createSnapshot":
        usual = quota_exceeded("SNAPSHOTS", 0, None)
    elif fault.effect == "no-quota" and action == "firewalls.insert":
        usual = quota_exceeded("FIREWALLS", 0, None)
    elif fault.effect == "no-quota" and action == "resourcePolicies.insert":
        usual = quota_exceeded("RESOURCE_POLICIES", 0, context.place)
    else:
        return None
    return Failure(fault.code or usual.code, fault.message or usual.message, usual.quota_info)


def is_operation_code(fault: Fault) -> bool:
    return fault.code is not None and fault.code.isupper()
