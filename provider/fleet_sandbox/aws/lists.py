"""What all reads share: looking up ids, filtering and paging."""

import base64
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from fleet_sandbox.aws.actions import Context, Document
from fleet_sandbox.aws.errors import AwsError, invalid

T = TypeVar("T")
TAGS = {"tag-key": "Tags.Key", "tag-value": "Tags.Value"}

# Id prefix: the codes for an unknown and for a malformed id.
_CODES = {
    "i": ("InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed"),
    "ami": ("InvalidAMIID.NotFound", "InvalidAMIID.Malformed"),
    "cr": ("InvalidCapacityReservationId.NotFound", "InvalidCapacityReservationId.Malformed"),
    "eipalloc": ("InvalidAllocationID.NotFound", "InvalidAllocationID.NotFound"),
    "eni": ("InvalidNetworkInterfaceID.NotFound", "InvalidNetworkInterfaceId.Malformed"),
    "pg": ("InvalidPlacementGroup.Unknown", "InvalidPlacementGroupId.Malformed"),
    "rtb": ("InvalidRouteTableID.NotFound", "InvalidRouteTableId.Malformed"),
    "sg": ("InvalidGroup.NotFound", "InvalidGroupId.Malformed"),
    "snap": ("InvalidSnapshot.NotFound", "InvalidSnapshotID.Malformed"),
    "subnet": ("InvalidSubnetID.NotFound", "InvalidSubnetID.Malformed"),
    "vol": ("InvalidVolume.NotFound", "InvalidVolumeID.Malformed"),
    "vpc": ("InvalidVpcID.NotFound", "InvalidVpcID.Malformed"),
}


def find(things: Mapping[str, T], prefix: str, wanted: str) -> T:
    if wanted in things:
        return things[wanted]
    unknown, malformed = _CODES[prefix]
    if re.fullmatch(prefix + r"-([0-9a-f]{8}|[0-9a-f]{17})", wanted):
        raise AwsError(unknown, f"The ID '{wanted}' does not exist")
    raise AwsError(malformed, f"The ID '{wanted}' is malformed")


def select(things: Mapping[str, T], prefix: str, wanted: Iterable[str] | None) -> list[T]:
    """The named things, or all when none is named. One bad id fails the call."""
    return [find(things, prefix, key) for key in dict.fromkeys(wanted or things)]


def filtered(views: Iterable[Document], request: Document, known: Mapping[str, str]) -> list[Document]:
    """Apply the request's filters. `known` gives each filter's dotted path into a view."""
    filters = request.get("Filters", [])
    if len(filters) > 50 or sum(len(f.get("Values", [])) for f in filters) > 200:
        raise AwsError("FilterLimitExceeded", "A call takes at most 50 filters and 200 filter values")
    kept = list(views)
    for entry in filters:
        name = entry.get("Name", "")
        if name not in known and not (name.startswith("tag:") and "tag-key" in known):
            raise invalid(f"The filter '{name}' is invalid, or the sandbox does not model it")
        if not entry.get("Values"):
            raise invalid(f"The filter '{name}' has no value")
        pattern = re.compile("|".join(_wildcards(value) for value in entry["Values"]), re.DOTALL)
        kept = [view for view in kept if any(map(pattern.fullmatch, _candidates(view, name, known)))]
    return kept


def _wildcards(value: str) -> str:
    tokens = re.findall(r"\\.|.", value, re.DOTALL)
    return "".join({"*": ".*", "?": ".?"}.get(token) or re.escape(token[-1]) for token in tokens)


def _candidates(view: Document, name: str, known: Mapping[str, str]) -> list[str]:
    if name not in known:
        return [tag["Value"] for tag in view.get("Tags") or [] if tag["Key"] == name.removeprefix("tag:")]
    values: list[Any] = [view]
    for part in known[name].split("."):
        found = [value.get(part) for value in values]
        values = [
            x for value in found for x in (value if isinstance(value, list) else [value]) if x is not None
        ]
    return [str(value).lower() if isinstance(value, bool) else str(value) for value in values]


def page(
    context: Context, request: Document, views: list[Document], key: str, limits: tuple[int, int] = (5, 1000)
) -> tuple[list[Document], str | None]:
    """One page and the next one's token. `key` names the fields that identify a view."""
    ec2 = context.action.startswith("Describe")
    size = request.get("MaxResults", limits[1])
    if not limits[0] <= size <= limits[1]:
        code = "InvalidParameterValue" if ec2 else "ValidationException"
        raise AwsError(code, f"MaxResults must be between {limits[0]} and {limits[1]}")

    def position(view: Document) -> str:
        return " ".join(str(view[name]) for name in key.split())

    # The token holds a position, not an offset, so that changes between pages skip nothing.
    after = _read_token(context.action, request["NextToken"], ec2) if request.get("NextToken") else None
    if context.suffers("page"):
        if after is None:
            return [], _token(context.action, "")
        size = 1
    rest = sorted((view for view in views if position(view) > (after or "")), key=position)
    return rest[:size], _token(context.action, position(rest[size - 1])) if len(rest) > size else None


def _token(action: str, position: str) -> str:
    return base64.b64encode(json.dumps([action, position]).encode()).decode()


def _read_token(action: str, token: str, ec2: bool) -> str:
    try:
        issuer, position = json.loads(base64.b64decode(token))
    except (ValueError, TypeError):
        issuer = position = None
    if issuer != action:
        raise AwsError(
            "InvalidPaginationToken" if ec2 else "InvalidNextTokenException", "The token is not valid"
        )
    return str(position)
