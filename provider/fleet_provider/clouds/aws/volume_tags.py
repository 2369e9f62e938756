"""Stores a volume's ownership as EC2 tags. No key is one of a fleet's, so no fleet's search matches."""

from collections.abc import Mapping

from fleet_provider.clouds.aws import tags
from fleet_provider.clouds.aws.api import Record, filters
from fleet_provider.clouds.volume_rules import require_known_format
from fleet_provider.model.identity import Ownership

_PREFIX = f"{tags.PREFIX}volume-"
NAME, FORMAT, ORIGIN, BLANK, ATTEMPT = (
    _PREFIX + key for key in ("name", "format", "origin", "blank", "attempt")
)
EMPTY = "empty"


def of_ownership(ownership: Ownership, origin: str) -> dict[str, str]:
    own = {
        _PREFIX + key.removeprefix(tags.PREFIX): text for key, text in tags.of_ownership(ownership).items()
    }
    return own | {ORIGIN: origin}


def origin_of(volume: Record) -> str:
    """Returns what the volume was made from. Backup tools copy tags into a restored volume, but not this."""
    return str(volume.get("SourceVolumeId") or volume.get("SnapshotId") or EMPTY)


def ownership_of(resource: Record, origin: str) -> Ownership | None:
    values = tags.read(resource)
    own = {tags.PREFIX + key.removeprefix(_PREFIX): values[key] for key in values if key.startswith(_PREFIX)}
    return tags.ownership_in(own, None) if values.get(ORIGIN) == origin else None


def check_format(volume: Record) -> None:
    require_known_format(tags.read(volume).get(FORMAT, ""), volume["VolumeId"])


def name_filters(name: str | None) -> list[Record]:
    return filters({"tag-key": NAME} if name is None else {f"tag:{NAME}": name})


def users_in(values: Mapping[str, str]) -> dict[str, str]:
    """Returns the tags that neither we nor AWS set."""
    own = {key: text for key, text in values.items() if not key.startswith((tags.PREFIX, "aws:"))}
    return {key: text for key, text in own.items() if (key, text) != ("Name", values.get(NAME))}
