"""Reads the classes that describe outputs: for the package schema, and to type what the engine sends."""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from types import NoneType, UnionType
from typing import Any, NotRequired, get_args, get_origin, get_type_hints

from pulumi import Output


@dataclass(frozen=True)
class Member:
    hint: Any
    may_be_none: bool
    may_be_absent: bool


@cache
def members(shape: type) -> dict[str, Member]:
    found = {}
    for name, hint in get_type_hints(shape, include_extras=True).items():
        wrapper = get_origin(hint)
        inner = get_args(hint)[0] if wrapper in (Output, NotRequired) else hint
        choices = get_args(inner) if isinstance(inner, UnionType) else (inner,)
        found[name] = Member(choices[0], NoneType in choices, wrapper is NotRequired)
    return found


def is_shape(hint: Any) -> bool:
    return isinstance(hint, type) and bool(getattr(hint, "__annotations__", None))


def descriptions(shape: type) -> Iterator[tuple[str, str]]:
    """Yields each member's docstring from the source, as Python does not keep them."""
    definition = ast.parse(inspect.getsource(shape)).body[0]
    assert isinstance(definition, ast.ClassDef)
    for statement, following in pairwise(definition.body):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                yield name, inspect.cleandoc(text)


def restored(sent: Any, hint: Any) -> Any:
    """Gives a value its declared types. Pulumi sends every number as a float, and leaves out None."""
    if sent is None:
        return None
    if is_shape(hint):
        # The members that may be absent come together.
        has_all = any(member.may_be_absent and name in sent for name, member in members(hint).items())
        present = {
            name: member for name, member in members(hint).items() if has_all or not member.may_be_absent
        }
        return {name: restored(sent.get(name), member.hint) for name, member in present.items()}
    if get_origin(hint) is list:
        return [restored(item, get_args(hint)[0]) for item in sent]
    if get_origin(hint) is dict:
        return {key: restored(item, get_args(hint)[1]) for key, item in sent.items()}
    return int(sent) if hint is int else sent
