"""Retrying a call in place."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from fleet_provider.planning.refusals import CloudError

T = TypeVar("T")

# Short at first for a lost reply; long enough in all for a throttling bucket to refill.
_PAUSES = (0.1, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0)


def with_backoff(call: Callable[[], T]) -> T:
    """Repeat a call while it raises a transient error. It must be safe to repeat."""
    for pause in _PAUSES:
        try:
            return call()
        except CloudError as error:
            if error.kind != "transient":
                raise
        time.sleep(pause * random.uniform(0.5, 1.0))
    return call()
