"""The `filter` parameter of lists: comparisons, or regular expressions, but never both."""

import re
from collections import deque
from collections.abc import Callable, Collection

from fleet_sandbox.gcp.errors import ApiError, Json, invalid, not_modelled

Test = Callable[[Json], bool]

_TOKEN = re.compile(
    r"""\s*(?:(?P<word>AND\b|OR\b|[()])
      | (?P<field>[\w.-]+)(?P<operator>\s*(?:!=|=|:)|\s+(?:eq|ne)\s)
        \s*(?P<value>"[^"]*"|'[^']*'|[^\s()"']+))""",
    re.VERBOSE,
)


def compile_filter(text: str, fields: Collection[str]) -> Test:
    """`labels` among `fields` admits every `labels.KEY`."""
    tokens: deque[str | Test] = deque()
    operators: set[str] = set()
    rest = text.strip()
    if not rest:
        return lambda _: True
    while rest:
        if not (match := _TOKEN.match(rest)):
            raise _malformed(text)
        rest = rest[match.end() :]
        if match["word"]:
            tokens.append(match["word"])
        else:
            operators.add(operator := match["operator"].strip())
            tokens.append(_term(match["field"], operator, match["value"].strip("\"'"), fields))
    if operators & {"eq", "ne"} and (operators - {"eq", "ne"} or "OR" in tokens or "AND" in tokens):
        raise _malformed(text)
    test = _all_of(tokens, text)
    if tokens:
        raise _malformed(text)
    return test


def _malformed(text: str) -> ApiError:
    return invalid("filter", text, "Invalid list filter expression.")


def _all_of(tokens: deque[str | Test], text: str) -> Test:
    """As at Google, OR binds tighter than AND, and AND may be left out."""
    groups = [[_operand(tokens, text)]]
    while tokens and tokens[0] != ")":
        joint = tokens.popleft() if tokens[0] in ("AND", "OR") else "AND"
        if joint == "AND":
            groups.append([])
        groups[-1].append(_operand(tokens, text))
    return lambda item: all(any(test(item) for test in group) for group in groups)


def _operand(tokens: deque[str | Test], text: str) -> Test:
    token = tokens.popleft() if tokens else ""
    if not isinstance(token, str):
        return token
    if token == "(":
        inner = _all_of(tokens, text)
        if tokens and tokens.popleft() == ")":
            return inner
    raise _malformed(text)


def _term(field: str, operator: str, value: str, fields: Collection[str]) -> Test:
    head, _, label = field.partition(".")
    if head not in fields or (head == "labels") != bool(label):
        raise not_modelled(f"a filter on '{field}' in this list, only on {', '.join(fields)}")

    def read(item: Json) -> str | None:
        found: str | None = item["labels"].get(label) if label else item.get(field)
        return found

    if operator in ("eq", "ne"):
        try:
            pattern = re.compile(value)
        except re.error:
            raise _malformed(value) from None
        return lambda item: bool(pattern.fullmatch(read(item) or "")) == (operator == "eq")
    if (operator, value) == (":", "*"):
        return lambda item: read(item) is not None
    if operator == ":" or "*" in value:
        raise not_modelled(f"the filter '{field}{operator}{value}'")
    return lambda item: (read(item) == value) == (operator == "=")
