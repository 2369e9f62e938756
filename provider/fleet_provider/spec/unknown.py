"""Values that a preview cannot know yet."""

import enum
from collections.abc import Mapping
from typing import Final


class Unknown(enum.Enum):
    # An enum member stays the same object when it is copied or pickled.
    UNKNOWN = enum.auto()

    def __repr__(self) -> str:
        return "UNKNOWN"


UNKNOWN: Final = Unknown.UNKNOWN


def has_unknowns(value: object) -> bool:
    """Whether `UNKNOWN` stands anywhere in a raw value."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if item is UNKNOWN:
            return True
        if isinstance(item, Mapping | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            pending.extend(item.values() if isinstance(item, Mapping) else item)
    return False
