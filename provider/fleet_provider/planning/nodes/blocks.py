"""Sharing a node out in equal parts."""

import math
from typing import Literal


def count_blocks(asked: int | Literal["auto"] | None, cpus: int | None, gpus: int) -> int | None:
    """None if the parts would not be equal. A CPU count that is unknown rules nothing out."""
    most = math.gcd(cpus or 0, gpus)
    if asked == "auto":
        return most or 1
    return None if most % (asked or 1) else asked or 1
