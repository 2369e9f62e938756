"""Retries a cloud call after transient errors."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from fleet_provider.model.cloud_errors import CloudError

T = TypeVar("T")
Fence = Callable[[], None]
"""Raises `LockLost` if the caller may no longer change the fleet."""

# Short at first for a lost reply; long enough in all for a throttling bucket to refill.
_PAUSES = (0.1, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0)


def no_fence() -> None:
    """Does nothing. It is the fence of a call that needs no lock."""


def with_backoff(call: Callable[[], T], fence: Fence = no_fence) -> T:
    """Repeat a call while it raises a transient error, each time after `fence`. It must be safe to repeat."""
    for pause in _PAUSES:
        try:
            return call()
        except CloudError as error:
            if error.kind != "transient":
                raise
        time.sleep(pause * random.uniform(0.5, 1.0))
        fence()
    return call()
