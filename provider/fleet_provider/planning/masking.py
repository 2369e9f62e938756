"""Keeps secrets out of what a failed `setup` shows."""

import re
from collections.abc import Iterable

_SHORTEST_VALUE = 4
# Shorter lines are the shell's own words, such as `done` and `exit 1`, which any output may hold.
_SHORTEST_LINE = 8
_ASSIGNMENT = re.compile(r"""\b([A-Za-z_]\w*)=(?:"([^"\n]+)"|'([^'\n]+)'|([^\s;"']+))""")


def masked(output: str, script: str, values: Iterable[str]) -> str:
    """A shell that traces or complains repeats the script's lines, and its assignments in its own quotes."""
    secrets = [value for value in values if len(value) >= _SHORTEST_VALUE]
    secrets += [line for line in map(str.strip, script.splitlines()) if len(line) >= _SHORTEST_LINE]
    for name, *spellings in _ASSIGNMENT.findall(script):
        value = "".join(spellings)
        if len(value) >= _SHORTEST_VALUE:
            secrets += [f"{name}={value}", f"{name}='{value}'"]
    for secret in sorted(secrets, key=len, reverse=True):
        output = output.replace(secret, "[secret]")
    return output
