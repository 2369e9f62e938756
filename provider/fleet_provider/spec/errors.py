"""The errors of an invalid spec. No message ever quotes a secret."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .limits import MAX_PROBLEMS

Location = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    """One fault. `path` is like `ssh_config.hosts[2].port`, and empty for the spec as a whole."""

    path: str
    message: str
    line: int | None = None

    def __str__(self) -> str:
        parts = (f"line {self.line}" if self.line else "", self.path, self.message)
        return ": ".join(part for part in parts if part)


class SpecError(ValueError):
    """A spec is invalid. `problems` holds every fault that was found, up to a hundred."""

    def __init__(self, problems: Iterable[Problem], file: str | None = None) -> None:
        self.problems = tuple(problems)
        if len(self.problems) > MAX_PROBLEMS:
            more = Problem("", f"has more problems than these {MAX_PROBLEMS}; is it a fleet at all?")
            self.problems = (*self.problems[:MAX_PROBLEMS], more)
        self.file = file
        super().__init__(self.problems, file)

    def __str__(self) -> str:
        heading = f"{self.file or 'The fleet spec'} is invalid:"
        return "\n  ".join([heading, *map(str, self.problems)])


def dotted(location: Location) -> str:
    """Writes a location as `a.b[2]`. A key that is not like a name may be a secret, so it is left out."""
    text = ""
    for part in location:
        if isinstance(part, int):
            text += f"[{part}]"
        else:
            is_name = 0 < len(part) <= 40 and part.isprintable() and "=" not in part
            text += f".{part}" if is_name else ".(key)"
    return text.removeprefix(".")


def suggestion(word: str, known: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(word[:60].lower(), known, n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else f"use one of: {', '.join(known)}"
