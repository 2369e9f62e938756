"""Caches catalogues and prices on disk. If the cache fails, the only cost is time."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from fleet_provider.model.identity import digest

T = TypeVar("T")

CATALOG_SECONDS = 24 * 3600  # New types and list prices come a few times a month.
SPOT_SECONDS = 15 * 60  # Spot prices move several times a day.


def cached(key: Sequence[str], lifetime: float, shape: TypeAdapter[T], fetch: Callable[[], T]) -> T:
    """Returns the cached value, or fetches it. The key must name the endpoint and the account."""
    path = _folder() / f"{digest(*key)}.json"
    with contextlib.suppress(OSError, ValueError):
        if 0 <= time.time() - path.stat().st_mtime < lifetime:
            return shape.validate_json(path.read_bytes())
    value = fetch()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(shape.dump_json(value))
        Path(draft.name).replace(path)
    return value


def _folder() -> Path:
    if chosen := os.environ.get("PULUMI_FLEET_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pulumi-fleet"
