"""Lists, a page at a time."""

import base64
from collections.abc import Iterable, Mapping

from fleet_sandbox.gcp.errors import Json, invalid

_TINY_PAGE = 2
_TOKEN_PREFIX = "after:"


def page_size(query: Mapping[str, str], parameter: str, limit: int) -> int:
    text = query.get(parameter, "0")
    if not text.isdecimal() or int(text) > limit:
        raise invalid(parameter, text, f"Must be between 0 and {limit}")
    return int(text) or limit


def take_page(items: Mapping[str, Json], token: str, size: int, tiny: bool) -> tuple[list[Json], str | None]:
    """A token holds the last key served, so deleting while paging skips nothing."""
    if tiny and not token:
        return [], _token("")
    after = _key(token) if token else ""
    keys = sorted(key for key in items if key > after)
    served = keys[: min(size, _TINY_PAGE) if tiny else size]
    has_more = bool(served) if tiny else len(served) < len(keys)
    return [items[key] for key in served], _token(served[-1]) if has_more else None


def by_scope(items: Iterable[Json], collection: str, scopes: Iterable[str]) -> Json:
    """The map of an aggregated list. A scope with nothing on this page holds a warning instead."""
    grouped: Json = {}
    for item in items:
        scope = "/".join(item["selfLink"].split("/")[-4:-2])
        grouped.setdefault(scope, {collection: []})[collection].append(item)
    for scope in scopes:
        message = f"There are no results for scope '{scope}' on this page."
        grouped.setdefault(scope, {"warning": {"code": "NO_RESULTS_ON_PAGE", "message": message}})
    return grouped


def _token(key: str) -> str:
    return base64.urlsafe_b64encode((_TOKEN_PREFIX + key).encode()).decode()


def _key(token: str) -> str:
    try:
        text = base64.urlsafe_b64decode(token).decode()
    except ValueError:
        text = ""
    if not text.startswith(_TOKEN_PREFIX):
        raise invalid("pageToken", token, "Supply a token from the previous page.")
    return text.removeprefix(_TOKEN_PREFIX)
