"""Google's limits on names, labels and metadata, and its links and fingerprints."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from fleet_sandbox.gcp.errors import ApiError, Json, invalid

_API = "https://www.googleapis.com/compute/v1/"
_NAME = "[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
_MAX_LABELS = _MAX_TAGS = 64
_MAX_METADATA_VALUE = 256 * 1024
_MAX_METADATA = 512 * 1024


def link(path: str) -> str:
    return _API + path


def resolve(reference: str, project: str) -> str:
    """The path `projects/...` that a full or partial URL stands for."""
    path = reference.removeprefix(_API).removeprefix("https://compute.googleapis.com/compute/v1/")
    return path if path.startswith("projects/") else f"projects/{project}/{path}"


def last_part(path: str) -> str:
    return path.rpartition("/")[2]


def identity(kind: str, path: str) -> Json:
    """The fields that every resource has."""
    return {
        "kind": f"compute#{kind}",
        "id": number_for(path),
        "name": last_part(path),
        "selfLink": link(path),
    }


def number_for(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])


def project_number(project: str) -> str:
    return str(number_for(project) % 10**12)


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def fingerprint(value: object) -> str:
    digest = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()
    return base64.urlsafe_b64encode(digest[:8]).decode()


def check_fingerprint(given: str | None, value: object, what: str) -> None:
    if given != fingerprint(value):
        raise ApiError("conditionNotMet", f"Supplied fingerprint does not match current {what} fingerprint.")


def check_name(name: str, field: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise invalid(field, name, f"Must be a match of regex '(?:{_NAME})'")
    return name


def check_tags(tags: Sequence[str], field: str) -> list[str]:
    if len(tags) > _MAX_TAGS:
        raise invalid(field, len(tags), f"At most {_MAX_TAGS} tags are allowed.")
    return [check_name(tag, field) for tag in tags]


def check_labels(labels: Mapping[str, str], field: str) -> dict[str, str]:
    if len(labels) > _MAX_LABELS:
        raise invalid(field, len(labels), f"At most {_MAX_LABELS} labels are allowed.")
    rule = "can only contain lowercase letters, numeric characters, underscores and dashes"
    for key, value in labels.items():
        if not re.fullmatch("[a-z][a-z0-9_-]{0,62}", key):
            why = f"The key must start with a letter, {rule}, and can be at most 63 characters long."
            raise invalid(field, "", f"Label key '{key}' violates format constraints. {why}")
        if not re.fullmatch("[a-z0-9_-]{0,63}", value):
            why = f"The value {rule}, and can be at most 63 characters long."
            raise invalid(field, "", f"Label value '{value}' violates format constraints. {why}")
    return dict(labels)


def check_metadata(metadata: Json, field: str) -> dict[str, str]:
    items: dict[str, str] = {}
    for item in metadata.get("items", []):
        key, value = item.get("key", ""), item.get("value", "")
        if not re.fullmatch("[a-zA-Z0-9_-]{1,128}", key):
            raise invalid(f"{field}.items.key", key, "Must be a match of regex '[a-zA-Z0-9-_]{1,128}'")
        if key in items:
            raise invalid(field, key, "Metadata has duplicate keys.")
        if len(value.encode()) > _MAX_METADATA_VALUE:
            why = f"maximum size {_MAX_METADATA_VALUE} character(s); actual size {len(value.encode())}."
            raise ApiError("fieldSizeTooLarge", f"Value for field '{field}.items.value' is too large: {why}")
        items[key] = value
    if sum(len((key + value).encode()) for key, value in items.items()) > _MAX_METADATA:
        raise invalid(field, "", f"The total size of metadata is too large: at most {_MAX_METADATA} bytes.")
    return items
