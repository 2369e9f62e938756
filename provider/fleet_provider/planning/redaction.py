"""Keeps secrets out of plans, and out of the output of a failed `setup`."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

T = TypeVar("T")

MASK = "[secret]"
# Like Pulumi, we take anything shorter for a coincidence.
_SHORTEST = 3
_LOGIN = re.compile(r"[\w.-]+@([\w.-]+)(?::\d+)?|([\w.-]+):\d+")
_UNMASKED_FIELDS = {"action", "arch", "backend", "kind", "market", "state"}
_SHORTEST_VALUE = 4
# Shorter lines, such as `done` and `exit 1`, are common in any output.
_SHORTEST_LINE = 8
_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_WORD = rf"""(?:{_QUOTED}|[^\s;&|()<>"'])++"""
_ASSIGNMENT = re.compile(rf"\b([A-Za-z_]\w*)=({_WORD})")
_CREDENTIAL = re.compile(rf"(?i)(?:token|key|pass\w*|secret|auth\w*|bearer|login|\s-p)[=: \t]+({_WORD})")
_URL_LOGIN = re.compile(r"://([^/\s]+)@")
_RANDOM_WORD = re.compile(r"[\w+-]{16,}")
# This matches an `echo` for people to read, but not one into a pipe or a file.
_MESSAGE = re.compile(rf"\b(?:echo|printf)(?: +{_WORD})++(?= *(?:>&2|;|&&|$))", re.MULTILINE)
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_EXPANSION = re.compile(r"\$(?:\w+|\{[^}]*\}|\([^)]*\))")
# How a shell, JSON or a URL may write a character.
_ESCAPE = re.compile(r"\\(?:[0-7]{3}|[abEefnrtv]|x[0-9a-f]{2}|u[0-9a-f]{4})|%[0-9A-F]{2}")
# `set -x` prints a command's arguments expanded, so a secret there may be in no line of the script.
_TRACE = re.compile(r"^(\++ [^\s=]+[ =]).+", re.MULTILINE)


def hidden(value: T, secrets: Iterable[str]) -> T:
    """Returns `value` with the secrets masked. It may be text, or dataclasses and tuples that hold text."""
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
            names = (field.name for field in fields(item) if field.name not in _UNMASKED_FIELDS)
            return replace(item, **{name: visit(getattr(item, name)) for name in names})
        return item

    return cast(T, visit(value))


def holds_secret(text: str, secrets: Collection[str]) -> bool:
    """Whether the text contains a secret. A very short secret counts only if it is the whole text."""
    return any(text.lower() == secret.strip().lower() for secret in secrets) or hidden(text, secrets) != text


def texts_in(value: object) -> list[str]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in texts_in(item)]
    return [value] if isinstance(value, str) else []


def masked(output: str, script: str, values: Iterable[str]) -> str:
    """Masks `values`, and whatever in `script` looks like a secret, in the output of that script.

    `output` must be whole lines, as the host printed them, since a secret that is cut is not found.
    """
    spans = [(found.end(1), found.end()) for found in _TRACE.finditer(output)] if script else []
    values = [part for value in values for part in (value, *_logins_in(value), *_random_words(value))]
    spans += _escaped([line for value in values for line in value.splitlines()], output)
    for secret in {form for text in (*values, *_secrets_in(script)) for form in _forms(text)}:
        spans += (
            [found.span() for found in re.finditer(re.escape(secret), output)] if secret in output else []
        )
    # Secrets may overlap, so replacing them one by one would leave a part of one showing.
    pieces: list[str] = []
    shown = 0
    for start, end in sorted(spans):
        if start > shown or not pieces:
            pieces += [output[shown:start], MASK]
        shown = max(shown, end)
    return "".join([*pieces, output[shown:]])


def masked_command(command: str, values: Iterable[str]) -> str:
    """Masks `values` in a command line, and the words that look like credentials."""
    assigned = (word for name, word in _ASSIGNMENT.findall(command) if name.isupper())
    words = (*assigned, *_CREDENTIAL.findall(command))
    guessed = (*map(_unquoted, words), *_logins_in(command), *_random_words(command))
    return hidden(command, (*values, *words, *guessed))


def _secrets_in(script: str) -> Iterator[str]:
    yield from (line for line in map(str.strip, script.splitlines()) if len(line) >= _SHORTEST_LINE)
    yield from _random_words(script)
    yield from _logins_in(script)
    for name, word in _ASSIGNMENT.findall(script):
        if len(value := _unquoted(word)) >= _SHORTEST_VALUE:
            yield from (f"{name}={value}", f"{name}='{value}'")
        if len(value) >= _SHORTEST_LINE:
            yield value
    commands = _MESSAGE.sub("", _COMMENT.sub("", script))
    for word in (*_CREDENTIAL.findall(commands), *re.findall(_QUOTED, commands)):
        yield from _EXPANSION.split(_unquoted(word))


def _random_words(text: str) -> Iterator[str]:
    return (word for word in _RANDOM_WORD.findall(text) if re.search(r"[0-9]|[a-z][A-Z]", word))


def _escaped(secrets: Iterable[str], output: str) -> Iterator[tuple[int, int]]:
    """Finds each secret by its letters and digits, however the other characters are escaped."""

    def blanked(text: str) -> str:
        return _ESCAPE.sub(lambda escape: " " * len(escape[0]), text)

    plain = blanked(output)
    for secret in secrets:
        runs = re.findall("[A-Za-z0-9]+", blanked(secret))
        if sum(map(len, runs)) >= _SHORTEST_LINE and all(run in plain for run in runs):
            yield from (found.span() for found in re.finditer(r"[^A-Za-z0-9\n]++".join(runs), plain))


def _logins_in(text: str) -> Iterator[str]:
    for login in _URL_LOGIN.findall(text):
        yield from (login, login.partition(":")[2])


def _unquoted(word: str) -> str:
    def inside(quoted: re.Match[str]) -> str:
        return quoted[0][1:-1] if quoted[0][0] == "'" else re.sub(r'\\(["$`\\])', r"\1", quoted[0][1:-1])

    return re.sub(_QUOTED, inside, word)


def _forms(secret: str) -> Iterator[str]:
    """Yields each line of a secret as it is, as a shell quotes it, and as it is read from a console."""
    for line in map(str.strip, secret.splitlines()):
        if len(line) >= _SHORTEST_VALUE:
            forms = (line, line.replace("'", "'\\''"), "".join(filter(str.isprintable, line)))
            yield from filter(None, forms)
            yield from (re.sub(special, r"\\\g<0>", line) for special in (r'["$`\\]', r"['\\]"))
