"""Reads text from a host, which may print anything."""

import re


def printable(text: str, longest: int = 300) -> str:
    """Shortens the text, and replaces the control characters that could drive a terminal."""
    text = text[:longest]
    return text if text.isprintable() else "".join(char if char.isprintable() else "?" for char in text)


def whole_number(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,18})(\.[0-9]*)?", text.strip())
    return int(match[1]) if match else None
