"""Whole outputs held against files. UPDATE_GOLDEN=1 rewrites the files: read the diff before you keep it."""

import os
import re
from pathlib import Path

_FOLDER = Path(__file__).parents[1] / "preview/golden"
_CHANGING = {
    r"\x1b\[\d+m": "",
    r"\d{4}-\d\d-\d\d \d\d:\d\d UTC|\d{4}-\d\d-\d\dT[\d:.]+\+00:00": "TIME",
    r"\bi-[0-9a-f]{17}\b": "i-ID",
    r"127\.\d+\.\d+\.\d+(:\d+)?": "ADDRESS",
}


def assert_golden(name, text):
    for pattern, stand_in in _CHANGING.items():
        text = re.sub(pattern, stand_in, text)
    text = "".join(f"{line.rstrip()}\n" for line in text.strip("\n").splitlines())
    if os.environ.get("UPDATE_GOLDEN"):
        (_FOLDER / name).write_text(text)
    assert text == (_FOLDER / name).read_text()


def under_fleets(output):
    """What plain `pulumi preview` prints under each fleet, in the order of their names."""
    diagnostics = output.partition("\nDiagnostics:\n")[2].partition("\nResources:\n")[0]
    sections = re.split(r"(?m)^(?=  \S)", diagnostics)
    return "\n\n".join(sorted(one.rstrip() for one in sections if ":Fleet (" in one.partition("\n")[0]))
