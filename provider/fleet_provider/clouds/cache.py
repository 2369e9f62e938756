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
_FAILURES = (OSError, ValueError, RuntimeError)  # `Path.home` raises the last for a user without a home.


def cached(
    key: Sequence[str],
    lifetime: float,
    shape: TypeAdapter[T],
    fetch: Callable[[], T],
    is_usable: Callable[[T], bool] = bool,
) -> T:
    """Returns the cached value, or fetches it. The key must name the endpoint and the account.

    A stored value is fetched again unless it `is_usable`, which by default means that it is not empty.
    """
    with contextlib.suppress(*_FAILURES):
        path = _path(key)
        if 0 <= time.time() - path.stat().st_mtime < lifetime:
            stored = shape.validate_json(path.read_bytes(), strict=True)
            if is_usable(stored):
                return stored
    value = fetch()
    with contextlib.suppress(*_FAILURES):
        _write(_path(key), shape.dump_json(value))
    return value


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _path(key: Sequence[str]) -> Path:
    name = f"{digest(*key)}.json"
    if chosen := os.environ.get("PULUMI_FLEET_CACHE_DIR"):
        return Path(chosen, name)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pulumi-fleet", name)
