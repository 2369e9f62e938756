"""Stores ownership as labels on machines and disks, and as JSON in the description of the rest."""

import dataclasses
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from pydantic import TypeAdapter, ValidationError

from fleet_provider.errors import FleetError
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import MARK_FORMAT, Holder, Ownership, Progress

if TYPE_CHECKING:
    from google.cloud import compute_v1

T = TypeVar("T")

PREFIX = "pulumi-fleet-"
FLEET_LABEL = f"{PREFIX}name"
ID_LABEL = f"{PREFIX}id"
LAUNCH_LABEL = f"{PREFIX}launch"
PREPARED_LABEL = f"{PREFIX}prepared"
FLEET_NAME = re.compile(r"[a-z][a-z0-9-]{1,40}")

_DESCRIPTION_KEY = "pulumi-fleet"
_LONGEST_DESCRIPTION = 2048
_LONGEST_LABEL = 63
_WORD = re.compile(r"[a-z0-9_-]{1,63}")
_LABEL_KEY = re.compile(r"[a-z][a-z0-9_-]{0,62}")
_PROGRESS = TypeAdapter(Progress)
_HOLDER = TypeAdapter(Holder)


@dataclass(frozen=True)
class Description:
    """What we store in the `description` of a firewall rule or a placement policy."""

    ownership: Ownership
    project: str
    """The project of the machines. The rules of a shared VPC are in another project."""
    progress: Progress | None = None
    holder: Holder | None = None


def labels_of(ownership: Ownership) -> dict[str, str]:
    readable = re.sub(r"[^a-z0-9_-]+", "-", ownership.owner.lower().replace("/", "_"))
    fields = _fields(ownership) | {"owner": readable[-_LONGEST_LABEL:]}
    return {f"{PREFIX}{key}": str(value) for key, value in fields.items()}


def read_labels(labels: Mapping[str, str], fleet: str | None) -> Ownership | None:
    """Returns the ownership in the labels, if it is well formed and of that fleet. None means any fleet."""
    return _ownership(
        {key.removeprefix(PREFIX): labels[key] for key in labels if key.startswith(PREFIX)}, fleet
    )


def describe(description: Description) -> str:
    fields = _fields(description.ownership) | {"project": description.project}
    if description.ownership.protected:
        fields["protected"] = True
    if description.progress:
        fields["progress"] = _PROGRESS.dump_python(description.progress, exclude_defaults=True)
    if description.holder:
        fields["holder"] = dataclasses.asdict(description.holder)
    owner = description.ownership.owner
    while True:
        text = json.dumps({_DESCRIPTION_KEY: fields | {"owner": owner}}, separators=(",", ":"))
        if len(text) <= _LONGEST_DESCRIPTION or not owner:
            return text
        owner = owner[: len(owner) * 3 // 4]


def read_description(text: str, fleet: str | None) -> Description | None:
    try:
        fields = dict(json.loads(text)[_DESCRIPTION_KEY])
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    ownership, project = _ownership(fields, fleet), fields.get("project")
    if ownership is None or not isinstance(project, str):
        return None
    return Description(
        ownership, project, _part(_PROGRESS, fields.get("progress")), _part(_HOLDER, fields.get("holder"))
    )


def read_own_description(
    resource: "compute_v1.Firewall | compute_v1.ResourcePolicy",
    fleet: str | None,
    project_names: Collection[str],
) -> Description | None:
    """Returns None for a clone. Google's console copies the description into one, but it is not ours."""
    description = read_description(resource.description, fleet)
    is_ours = (
        description
        and description.project in project_names
        and resource.name.startswith(f"{PREFIX}{description.ownership.fleet}-")
    )
    return description if is_ours else None


def name_taken(name: str, description: Description | None) -> CloudError:
    holder = (
        f"another create of the fleet, by {description.ownership.owner}"
        if description
        else "something that is not this fleet's"
    )
    return CloudError("conflict", "alreadyExists", f"{name} belongs to {holder}.")


def check_tags(tags: Mapping[str, str]) -> None:
    for key, value in tags.items():
        if key.startswith(PREFIX):
            why = f"The tag {key!r} starts with {PREFIX!r}, which marks what we make. Rename it."
            raise CloudError("request", "InvalidLabel", why)
        if not _LABEL_KEY.fullmatch(key) or (value and not _WORD.fullmatch(value)):
            why = (
                f"The tag {key!r}: {value!r} cannot be a Google Cloud label. Use up to 63 lower-case "
                "letters, digits, `_` and `-` for key and value, and start the key with a letter."
            )
            raise CloudError("request", "InvalidLabel", why)


def _part(shape: TypeAdapter[T], stored: object) -> T | None:
    try:
        return shape.validate_python(stored)
    except ValidationError:
        return None  # The ownership alone still says who may remove it.


def _fields(ownership: Ownership) -> dict[str, object]:
    return {
        "format": MARK_FORMAT,
        "name": ownership.fleet,
        "id": ownership.id,
        "owner-key": ownership.owner_key,
    }


def _ownership(fields: Mapping[str, object], fleet: str | None) -> Ownership | None:
    name, version = fields.get("name"), str(fields.get("format"))
    if not isinstance(name, str) or not FLEET_NAME.fullmatch(name) or fleet not in (None, name):
        return None
    if fleet and re.fullmatch(r"[0-9]{1,9}", version) and int(version) > MARK_FORMAT:
        raise FleetError(
            f"Fleet {fleet} is marked in format {version}, and this version of pulumi-fleet knows "
            f"format {MARK_FORMAT}. Upgrade pulumi-fleet."
        )
    match fields:
        case {"id": str(create), "owner-key": str(key), "owner": str(owner)} if version == str(MARK_FORMAT):
            if _WORD.fullmatch(create) and _WORD.fullmatch(key):
                return Ownership(name, create, key, owner, protected=fields.get("protected") is True)
    return None
