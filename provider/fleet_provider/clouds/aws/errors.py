"""Classifies AWS's errors by what to do next."""

import re

from botocore import exceptions as sdk
from botocore.parsers import ResponseParserError

from fleet_provider.model.cloud_errors import CloudError, Kind

CREDENTIALS_REMEDY = "Run `aws configure` or `aws sso login`, or name a working profile in `aws.profile`."
_SPOT_ROLE_REMEDY = (
    "An administrator can make it, once for the account, with "
    "`aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`."
)
_REMEDIES: dict[Kind, str] = {"credentials": CREDENTIALS_REMEDY, "market": _SPOT_ROLE_REMEDY}

_SHORTAGE = re.compile(r"Insufficient\w*Capacity")  # AWS adds such a code for each new kind of hardware.
_CODES: dict[Kind, str] = {
    "capacity": "UnfulfillableCapacity SpotMaxPriceTooLow",
    "not-offered": "Unsupported VolumeTypeNotAvailableInZone InsufficientFreeAddressesInSubnet",
    "reservation": "ReservationCapacityExceeded InvalidCapacityReservationId.NotFound",
    "quota": """VcpuLimitExceeded VolumeLimitExceeded AddressLimitExceeded InstanceLimitExceeded
        MaxSpotInstanceCountExceeded PlacementGroupLimitExceeded SecurityGroupLimitExceeded
        NetworkInterfaceLimitExceeded SnapshotLimitExceeded MaxIOPSLimitExceeded""",
    "region": "OptInRequired PendingVerification VPCIdNotSpecified RegionDisabledException",
    "permission": """UnauthorizedOperation AuthFailure AccessDenied AccessDeniedException ForbiddenException
        UnauthorizedException""",
    "market": "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
    "credentials": """InvalidClientTokenId UnrecognizedClientException SignatureDoesNotMatch RequestExpired
        InvalidSignatureException ExpiredToken ExpiredTokenException MissingAuthenticationToken Blocked""",
    "transient": """RequestLimitExceeded Throttling ThrottlingException TooManyRequestsException
        RequestResourceCountExceeded InternalError InternalFailure InternalErrorException ServiceUnavailable
        Unavailable RequestTimeout ConcurrentTagAccess SnapshotCreationPerVolumeRateExceeded""",
    "in-use": """DependencyViolation InvalidGroup.InUse InvalidPlacementGroup.InUse InvalidIPAddress.InUse
        VolumeInUse""",
}
# These begin the codes that mean a fault of the request itself, which no other offer would mend.
_BAD_REQUEST = re.compile(r"Invalid|Missing|Malformed|UnknownParameter|(Param)?Validation|Idempotent|Tag|\d")
_KINDS: dict[str, Kind] = {code: kind for kind, codes in _CODES.items() for code in codes.split()}

_CREDENTIAL_FAILURES = (
    sdk.NoCredentialsError,
    sdk.PartialCredentialsError,
    sdk.CredentialRetrievalError,
    sdk.ProfileNotFound,
    sdk.ConfigParseError,
    sdk.InvalidConfigError,
    sdk.SSOError,
    sdk.TokenRetrievalError,
    sdk.LoginError,
    RuntimeError,
)
_NO_ANSWER = (sdk.ConnectionError, sdk.HTTPClientError, sdk.IncompleteReadError, ResponseParserError)


def refusal(code: str, message: str, status: int) -> CloudError:
    """Classifies an error by its code before its status, as a sold-out zone answers with a 5xx too."""
    if code.startswith("InvalidCapacityReservationState."):
        return CloudError("reservation", code, message)
    if _SHORTAGE.match(code):
        return CloudError("capacity", code, message)
    kind = _KINDS.get(code, "transient" if status >= 500 or status in (408, 429) else "request")
    return CloudError(kind, code, f"{message} {_REMEDIES[kind]}" if kind in _REMEDIES else message)


def is_unknown(error: CloudError) -> bool:
    """Returns whether it is a "request" error only because we do not know its code."""
    return error.kind == "request" and not _BAD_REQUEST.match(error.code)


def may_have_acted(error: CloudError) -> bool:
    """Returns whether the call may have had an effect. Throttling and lag are transient, but had none."""
    return error.kind == "transient" and not error.code.endswith(("Exceeded", ".NotFound", ".Unknown"))


def classify(error: Exception) -> CloudError:
    """Translate whatever the SDK raised."""
    if isinstance(error, sdk.ClientError):
        details = error.response.get("Error", {})
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return refusal(details.get("Code") or str(status), details.get("Message") or str(error), status)
    code = type(error).__name__
    if isinstance(error, _CREDENTIAL_FAILURES):
        return CloudError("credentials", code, f"{str(error).rstrip('.')}. {CREDENTIALS_REMEDY}")
    if isinstance(error, _NO_ANSWER):
        return CloudError("transient", code, str(error))
    return CloudError("request", code, str(error))
