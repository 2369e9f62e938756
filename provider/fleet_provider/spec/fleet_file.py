"""A fleet's raw values, and where in a file each was written."""

import os
from dataclasses import dataclass
from typing import Any

from .errors import Location, Problem

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class FleetFile:
    name: str
    values: dict[str, Any]
    lines: dict[Location, int]
    # These faults leave the rest readable, so they are reported together with those of the fields.
    problems: tuple[Problem, ...]
