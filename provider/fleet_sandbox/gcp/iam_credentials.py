"""The one method of the IAM Service Account Credentials API that impersonation needs."""

import json
import re
from datetime import UTC, datetime, timedelta

from fleet_sandbox.gcp.errors import ApiError, Json, not_modelled
from fleet_sandbox.gcp.world import Caller, GcpWorld
from fleet_sandbox.http import Request

_ACCOUNT = r"projects/-/serviceAccounts/([^/:]+)"


def target_of(request: Request) -> str | None:
    """Returns the account whose token is asked for, or None if this is another method."""
    found = re.fullmatch(f"/v1/{_ACCOUNT}:generateAccessToken", request.path)
    return found[1] if found and request.method == "POST" else None


def generate_access_token(world: GcpWorld, caller: Caller, target: str, request: Request) -> Json:
    """Each caller in the chain may act as another whose projects it all has."""
    body = json.loads(request.body)
    if unknown := sorted(body.keys() - {"scope", "delegates"}):
        raise not_modelled(f"the field '{unknown[0]}'")
    delegates = [re.fullmatch(_ACCOUNT, name) for name in body.get("delegates", ())]
    if not body.get("scope") or None in delegates:
        raise ApiError("badRequest", "Request contains an invalid argument.")
    tokens = {known.email: token for token, known in world.callers.items()}
    for email in (*(found[1] for found in delegates if found), target):
        if email not in tokens or not set(world.callers[tokens[email]].projects) <= set(caller.projects):
            why = "Permission 'iam.serviceAccounts.getAccessToken' denied on resource (or it may not exist)."
            raise ApiError("forbidden", why)
        caller = world.callers[tokens[email]]
    expiry = datetime.now(UTC) + timedelta(hours=1)
    return {"accessToken": tokens[target], "expireTime": f"{expiry:%Y-%m-%dT%H:%M:%SZ}"}
