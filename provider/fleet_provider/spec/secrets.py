"""Finds and marks the secrets in a raw mapping."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from .unknown import UNKNOWN

Mark = Callable[[Any], Any]
Defer = Callable[[Any, Mark], Any]
# True marks a secret. A mapping says which keys lead to a secret, and applies to each item of a list too.
_Shape = Mapping[str, "_Shape"] | bool

_JUMP: _Shape = {"private_key": True}
_LOGIN: dict[str, _Shape] = {"private_key": True, "passphrase": True, "proxy_jump": _JUMP}
_ENV: _Shape = {"*": True}
_SECRETS: _Shape = {
    "env": _ENV,
    "setup": True,
    "ssh_config": {**_LOGIN, "hosts": {"proxy_jump": _JUMP}},
    "login": _LOGIN,
    "aws": {"assume_role": {"external_id": True}},
}


def map_secrets(mapping: Mapping[str, Any], mark: Mark, defer: Defer | None = None) -> dict[str, Any]:
    """Returns a copy of a raw mapping with `mark(value)` in the place of each secret.

    An `env` entry written `K=V` is marked whole. A bare `K`, None and `UNKNOWN` are left alone.

    An opaque object (anything but plain data) that stands where a secret could lie inside becomes
    `defer(value, inner)`, where `inner(resolved)` marks the value once it is resolved. Without `defer`,
    the object is marked whole. For Pulumi:

        map_secrets(args, Output.secret, lambda value, inner: Output.from_input(value).apply(inner))
    """

    def visit(shape: _Shape, value: Any) -> Any:
        if not shape or value is None or value is UNKNOWN:
            return value
        if isinstance(shape, bool):
            return mark(value)
        if isinstance(value, Mapping):
            return {key: visit(shape.get(key, shape is _ENV), item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [visit(shape, item) for item in value]
        if isinstance(value, str | int | float):
            return mark(value) if shape is _ENV and not str(value).isidentifier() else value
        return defer(value, partial(visit, shape)) if defer else mark(value)

    return dict(visit(_SECRETS, mapping))
