"""Writes a command line that sh, bash, zsh, fish and tcsh all split into the same words."""

import re
from collections.abc import Sequence

# zsh expands a word that begins with `=`, and fish the word `%self`.
_PLAIN = re.compile(r"[\w./:,+@-][\w./:,+@=%-]*", re.ASCII)
# Within single quotes, fish still reads backslashes, and tcsh `!`. All take these escaped outside quotes.
_ESCAPED = re.compile(r"(['\\!])")
_KEPT_BYTES = frozenset(range(0x20, 0x7F)) - frozenset(b"'\\!")


def join_words(words: Sequence[str]) -> str:
    """Returns a line that runs a program with these arguments."""
    if all(word.isascii() and word.isprintable() for word in words):
        return " ".join(map(_quote, words))
    # No quoting of a newline suits both tcsh and the others, and tcsh drops some characters beyond
    # ASCII. So they go as octal escapes, for `sh` to decode.
    line = " ".join("'" + word.replace("'", "'\\''") + "'" for word in words)
    data = line.encode(errors="surrogateescape")
    encoded = "".join(chr(byte) if byte in _KEPT_BYTES else f"\\0{byte:03o}" for byte in data)
    return f"""exec sh -c 'eval "$(printf %b "$1")"' sh '{encoded}'"""


def _quote(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    parts = (
        f"\\{part}" if _ESCAPED.fullmatch(part) else f"'{part}'" for part in _ESCAPED.split(word) if part
    )
    return "".join(parts) or "''"
