"""Parses numbers, words, durations and sizes, as people and Pulumi write them.

Pulumi sends every number as a float, and files hold quoted numbers, so each parser takes all forms that have
one meaning. Each raises ValueError with a remedy, and none repeats its input, which may be a secret.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from .errors import suggestion

T = TypeVar("T")

_LARGEST_EXACT = 2**53
_DECIMAL = r"(?:[0-9]{1,16}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})"
_NUMBER = re.compile(rf"[-+]?{_DECIMAL}(?:[eE][-+]?[0-9]{{1,2}})?")
_QUANTITY = re.compile(rf"({_DECIMAL})\s*([a-z]+)")
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_GIGABYTES = {
    prefix + suffix: factor
    for prefix, factor in (("m", 1 / 1024), ("g", 1), ("t", 1024))
    for suffix in ("", "b", "i", "ib")
}
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def written_as(*json_types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(json_types)})


def number(value: object, expected: str = "a number") -> float:
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        if re.fullmatch(r"[-+]?0[0-9]+", value.strip()):
            raise ValueError("a leading zero is ambiguous (YAML may read it as octal); leave it out")
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"must be {expected}")
    if abs(value) > _LARGEST_EXACT or math.isnan(value):
        raise ValueError(f"is out of range; it must be {expected}")
    if value < 0:
        raise ValueError("must not be negative")
    return float(value)


def whole(value: object, expected: str = "a whole number") -> int:
    parsed = number(value, expected)
    if not parsed.is_integer():
        raise ValueError(f"must be {expected}")
    return int(parsed)


def text(value: object) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        if abs(value) > _LARGEST_EXACT or math.isnan(value):
            raise ValueError("is a number that cannot be kept exactly; put it in quotes")
        return str(int(value) if value == int(value) else value)
    if not isinstance(value, str):
        raise ValueError("must be text")
    if re.search("[\0\ud800-\udfff]", value):
        raise ValueError("holds a NUL or a broken character; remove it")
    return value


def free_text(value: object) -> str:
    """Parses the value of a variable or a tag, where `true` is a word like any other."""
    return str(value).lower() if isinstance(value, bool) else text(value)


def as_flag(value: object) -> bool | None:
    if isinstance(value, str):
        return _FLAGS.get(value.strip().lower())
    return value if isinstance(value, bool) else None


def _flag(value: object) -> bool:
    parsed = as_flag(value)
    if parsed is None:
        raise ValueError("must be true or false")
    return parsed


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    match = _QUANTITY.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    if match and match[2] in units:
        value = float(match[1]) * units[match[2]]
    return number(value, expected)


def gigabytes(value: object) -> float:
    return _quantity(value, _GIGABYTES, "a size such as 512MB, 80GB or 1.5TB")


def seconds(value: object) -> float:
    return _quantity(value, _SECONDS, "a duration: seconds, or a number with a unit (90s, 30m, 2h, 3d, 1w)")


def duration_text(duration: float) -> str:
    for unit, length in _SECONDS.items():
        if duration and duration % length == 0:
            return f"{duration / length:.0f}{unit}"
    return f"{duration:g}s"


def _time_limit(value: object) -> float:
    if as_flag(value) is False or not (limit := seconds(value)):
        raise ValueError("cannot be turned off; give a duration above zero, such as 30m")
    return limit


def _dollars(value: object) -> float:
    amount = number(value, "dollars per hour, such as 12.5")
    if not amount:
        raise ValueError("must be above zero")
    return amount


def port(value: object) -> int:
    parsed = whole(value, "a port number")
    if not 1 <= parsed <= 65535:
        raise ValueError("must be a port from 1 to 65535")
    return parsed


def _blocks(value: object) -> int | str:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    count = whole(value, "a whole number or `auto`")
    if not count:
        raise ValueError("must be 1 or more, or `auto`")
    return count


def pick(value: object, options: tuple[str, ...]) -> str:
    if isinstance(value, bool) and "off" in options:
        # Other YAML readers turn a bare on or off into a boolean.
        return "on" if value else "off"
    word = value.strip().lower().replace("_", "-") if isinstance(value, str) else ""
    for option in options:
        if word == option.replace("_", "-"):
            return option
    raise ValueError(f"is not a known choice; {suggestion(word, options)}")


class OneOf:
    """Annotates a Literal so that its words are taken in any case."""

    def __init__(self, *options: str) -> None:
        self.options = options

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        validator = BeforeValidator(lambda value: pick(value, self.options))
        return validator.__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        any_case = "|".join(
            re.sub(
                "[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", re.sub("[-_]", "[-_]", option)
            )
            for option in self.options
        )
        words = [*self.options, True, False] if "off" in self.options else list(self.options)
        return {"anyOf": [{"enum": words}, {"type": "string", "pattern": f"^({any_case})$"}]}


def matching(pattern: str, expected: str, *, lower: bool = False) -> Callable[[object], str]:
    compiled = re.compile(pattern)

    def parse(value: object) -> str:
        word = text(value).strip()
        word = word.lower() if lower else word
        if not compiled.fullmatch(word):
            raise ValueError(f"must be {expected}")
        return word

    return parse


def listed(value: object) -> list[object]:
    """Returns a list without its empty items. A single value stands for a list of one."""
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if item is not None]


def given_entries(value: object) -> dict[str, object]:
    if not isinstance(value, Mapping):
        raise ValueError("must be a mapping of names to values")
    return {text(key): item for key, item in value.items() if item is not None}


def distinct(items: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


Word = Annotated[T, written_as("string", "number")]
SetOf = Annotated[tuple[T, ...], BeforeValidator(listed), AfterValidator(distinct)]
Text = Annotated[Word[str], BeforeValidator(text)]
Whole = Annotated[int, BeforeValidator(whole), written_as("integer", "string")]
Port = Annotated[int, BeforeValidator(port), written_as("integer", "string")]
Flag = Annotated[bool, BeforeValidator(_flag), written_as("boolean", "string")]
Dollars = Annotated[Word[float], BeforeValidator(_dollars)]
Gigabytes = Annotated[Word[float], BeforeValidator(gigabytes)]
TimeLimit = Annotated[Word[float], BeforeValidator(_time_limit)]
Blocks = Annotated[int | Literal["auto"], BeforeValidator(_blocks), written_as("integer", "string")]
