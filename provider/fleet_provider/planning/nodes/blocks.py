"""Divides a node into equal blocks."""

import math
from typing import Literal


def count_blocks(asked: int | Literal["auto"] | None, cpus: int | None, gpus: int) -> int | None:
    """Returns the number of blocks, or None if they would not be equal. An unknown CPU count allows any."""
    most = math.gcd(cpus or 0, gpus)
    if asked == "auto":
        return most or 1
    return None if most % (asked or 1) else asked or 1
