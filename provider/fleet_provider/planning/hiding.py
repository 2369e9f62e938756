"""Keeps text that the program marked secret out of a plan, whichever field it was given in."""

import re
from collections.abc import Collection, Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

T = TypeVar("T")

MASK = "[secret]"
# Like Pulumi, we take anything shorter for a coincidence.
_SHORTEST = 3
_LOGIN = re.compile(r"[\w.-]+@([\w.-]+)(?::\d+)?|([\w.-]+):\d+")
_OUR_OWN_WORDS = {"action", "arch", "backend", "kind", "market", "state"}


def hidden(value: T, secrets: Iterable[str]) -> T:
    """`value` is text, or dataclasses and tuples that hold text."""
    words = {part.strip() for secret in secrets for part in (secret, *secret.splitlines())}
    # A host that was given as USER@HOST:PORT is shown without its user or its port.
    words |= {found[1] or found[2] for word in words if (found := _LOGIN.fullmatch(word))}
    longest_first = sorted((word for word in words if len(word) >= _SHORTEST), key=len, reverse=True)
    if not longest_first:
        return value
    # Host names and regions are shown in lower case.
    pattern = re.compile("|".join(map(re.escape, longest_first)), re.IGNORECASE)

    def visit(item: Any) -> Any:
        if isinstance(item, str):
            return pattern.sub(MASK, item)
        if isinstance(item, tuple):
            return tuple(map(visit, item))
        if is_dataclass(item) and not isinstance(item, type):
            names = (one.name for one in fields(item) if one.name not in _OUR_OWN_WORDS)
            return replace(item, **{name: visit(getattr(item, name)) for name in names})
        return item

    return cast(T, visit(value))


def holds_secret(text: str, secrets: Collection[str]) -> bool:
    """A whole value is no coincidence, however short."""
    return any(text.lower() == secret.strip().lower() for secret in secrets) or hidden(text, secrets) != text


def texts_in(value: object) -> list[str]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in texts_in(item)]
    return [value] if isinstance(value, str) else []
