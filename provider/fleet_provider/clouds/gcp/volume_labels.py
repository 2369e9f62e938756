"""Stores a volume's ownership as labels. No key is one of a fleet's, so no fleet's search matches."""

import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import unquote

from fleet_provider.clouds.gcp import tags
from fleet_provider.model.identity import Ownership, digest

_PREFIX = f"{tags.PREFIX}volume-"
NAME, FORMAT, BLANK = (_PREFIX + key for key in ("name", "format", "blank"))
_DISK, _PROTECTED = _PREFIX + "disk", _PREFIX + "protected"
OWNER = tuple(_PREFIX + key for key in ("owner", "owner-2", "owner-3", "owner-4"))
"""The owner is kept exactly, as it says which stack may have the volume. One label has 63 characters."""


def of_ownership(ownership: Ownership, path: str) -> dict[str, str]:
    own = {_PREFIX + key.removeprefix(tags.PREFIX): text for key, text in tags.labels_of(ownership).items()}
    parts = re.findall(".{1,63}", re.sub("[^a-z0-9-]", _escaped, ownership.owner))
    own |= zip(OWNER, parts, strict=False)
    return own | {_DISK: digest(path), _PROTECTED: str(ownership.protected).lower()}


def ownership_in(labels: Mapping[str, str], path: str) -> Ownership | None:
    """Returns None for a clone or a restored backup, which has the labels of another disk."""
    own = {tags.PREFIX + key.removeprefix(_PREFIX): labels[key] for key in labels if key.startswith(_PREFIX)}
    ownership = tags.read_labels(own, None) if labels.get(_DISK) == digest(path) else None
    owner = unquote("".join(labels.get(key, "") for key in OWNER).replace("__", "/").replace("_", "%"))
    return ownership and replace(ownership, owner=owner, protected=labels.get(_PROTECTED) == "true")


def users_in(labels: Mapping[str, str]) -> dict[str, str]:
    """Returns the labels that neither we nor Google set."""
    return {key: text for key, text in labels.items() if not key.startswith((tags.PREFIX, "goog-"))}


def _escaped(match: re.Match[str]) -> str:
    return "__" if match[0] == "/" else "".join(f"_{byte:02x}" for byte in match[0].encode(errors="replace"))
