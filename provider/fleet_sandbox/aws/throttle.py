"""EC2's token buckets, for each account, region and action."""

import time

from fleet_sandbox.aws.actions import Document, is_mutating

_REQUESTS = {"RunInstances": (5, 2), "TerminateInstances": (100, 5)}  # size, refill a second
_INSTANCES = {
    "RunInstances": (1000, 2),
    "StartInstances": (1000, 2),
    "TerminateInstances": (1000, 20),
    "StopInstances": (1000, 20),
}


class Buckets:
    def __init__(self) -> None:
        self._levels: dict[tuple[object, ...], tuple[float, float]] = {}

    def admit(self, account: str, region: str, action: str, request: Document) -> bool:
        reading = (100, 20) if request else (50, 10)
        limit = _REQUESTS.get(action, (50, 5)) if is_mutating(action) else reading
        if not self._take((account, region, action), limit, 1):
            return False
        count = request.get("MaxCount", len(request.get("InstanceIds", [])))
        return action not in _INSTANCES or self._take((account, region, action), _INSTANCES[action], count)

    def _take(self, key: tuple[str, ...], limit: tuple[int, int], count: int) -> bool:
        size, refill = limit
        now = time.monotonic()
        level, then = self._levels.get((*key, limit), (size, now))
        level = min(size, level + (now - then) * refill)
        self._levels[*key, limit] = (level - count if level >= count else level, now)
        return level >= count
