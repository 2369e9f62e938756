"""Reads OpenSSH's client config once, and looks up each host in it.

asyncssh's reader opens and parses the files again for every connection, and forgets the enclosing
`Host` block after an `Include`.
"""

import getpass
import glob
import hashlib
import os
import re
import shlex
import socket
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from asyncssh.pattern import WildcardPatternList

from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError

_DEEPEST_INCLUDE = 16
_MATCH_EXEC_SECONDS = 10
_CUMULATIVE = ("identityfile", "certificatefile")
_RIVALS = {"proxyjump": "proxycommand", "proxycommand": "proxyjump"}
_KEYWORDS = {
    *_CUMULATIVE,
    *_RIVALS,
    *("host", "match", "include", "hostname", "user", "port", "identitiesonly", "identityagent"),
    *("userknownhostsfile", "globalknownhostsfile", "hostkeyalias"),
}


@dataclass(frozen=True)
class _Line:
    keyword: str
    words: Sequence[str]
    included: "_File | None" = None
    hosts: WildcardPatternList | None = None


class _File:
    """One config file. Blocks without patterns are indexed by name, as there may be 2,000 of them."""

    def __init__(self, lines: Iterable[_Line]) -> None:
        self._blocks: list[list[_Line]] = [[]]
        self._general = [0]
        self._by_name: dict[str, list[int]] = {}
        for line in lines:
            if line.keyword in ("host", "match"):
                self._begin_block(line)
            self._blocks[-1].append(line)

    def lines_for(self, alias: str) -> list[_Line]:
        places = sorted({*self._general, *self._by_name.get(alias, ())})
        return [line for place in places for line in self._blocks[place]]

    def _begin_block(self, line: _Line) -> None:
        if line.keyword == "host" and not re.search("[*?!,]", "".join(line.words)):
            for name in line.words:
                self._by_name.setdefault(name, []).append(len(self._blocks))
        else:
            self._general.append(len(self._blocks))
        self._blocks.append([])


@dataclass
class Settings:
    """What the config says about one host. As in OpenSSH, the first value given wins."""

    alias: str
    values: dict[str, list[str]] = field(default_factory=dict)

    def first(self, keyword: str) -> str | None:
        return self.values[keyword][0] if keyword in self.values else None

    @property
    def hostname(self) -> str:
        return (self.first("hostname") or "%h").replace("%h", self.alias).replace("%%", "%")

    @property
    def port(self) -> int:
        text = self.first("port") or "22"
        if not (text.isdecimal() and 0 < int(text) < 65536):
            raise HostError("login", f"The port of {self.alias}, {text!r}, is not a number from 1 to 65535.")
        return int(text)

    @property
    def user(self) -> str:
        return self.first("user") or _local_user()

    def paths(self, keyword: str, default: Sequence[str] = ()) -> tuple[str, ...]:
        words = [word for word in self.values.get(keyword, default) if word.lower() != "none"]
        return tuple(os.path.expanduser(self.expand(os.path.expandvars(word))) for word in words)  # noqa: PTH111

    def command(self, template: str) -> str:
        """Expands a command for a local shell. It refuses names that the shell would interpret."""
        for name in (self.alias, self.hostname, self.user):
            if not re.fullmatch(r"\w[\w.:@%+-]*|::[\w.:]*", name):
                raise HostError("login", f"{name!r} is not safe in a command of the SSH config. Rename it.")
        return self.expand(template)

    def expand(self, text: str) -> str:
        if "%" not in text:
            return text
        local = socket.gethostname()
        tokens = {"%": "%", "h": self.hostname, "n": self.alias, "p": str(self.port), "r": self.user}
        tokens |= {"d": str(Path.home()), "u": _local_user(), "i": str(os.getuid())}
        tokens |= {"l": local, "L": local.partition(".")[0], "k": self.first("hostkeyalias") or self.alias}
        tokens["C"] = hashlib.sha1("".join(tokens[name] for name in "lhpr").encode()).hexdigest()
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)


class SshConfig:
    def __init__(self) -> None:
        named = os.environ.get("PULUMI_FLEET_SSH_CONFIG")
        path = Path(named or "~/.ssh/config").expanduser()
        self._file = _File(_read(path, depth=0) if named or os.access(path, os.F_OK) else ())

    def settings(self, endpoint: Endpoint) -> Settings:
        given = {"user": endpoint.user, "port": endpoint.port}
        settings = Settings(endpoint.hostname, {key: [str(value)] for key, value in given.items() if value})
        _apply(self._file, settings)
        return settings


def _local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""


def _read(path: Path, depth: int) -> Iterator[_Line]:
    if depth > _DEEPEST_INCLUDE:
        raise HostError("login", f"The SSH config {path} includes itself. Remove that Include.")
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise HostError("login", f"Cannot read the SSH config {path}: {error.strerror}.") from None
    for number, line in enumerate(text.splitlines(), 1):
        match = re.fullmatch(r"\s*(\w+)[\s=]+(\S.*?)\s*", line)
        if not match or (keyword := match[1].lower()) not in _KEYWORDS:
            continue
        try:
            words = [match[2]] if keyword == "proxycommand" else _split(match[2])
        except ValueError as error:
            raise HostError("login", f"Line {number} of the SSH config {path}: {error}.") from None
        if keyword == "include":
            files = [file for word in words for file in _included_files(word)]
            yield from (_Line(keyword, words, _File(_read(file, depth + 1))) for file in files)
        elif keyword == "host":
            yield _Line(keyword, words, hosts=WildcardPatternList(",".join(words)))
        elif words:
            yield _Line(keyword, words)


def _split(text: str) -> list[str]:
    """Splits a line into words. A `#` begins a comment only at the start of a word."""
    if re.fullmatch(r"[\w.:@%*?!,/~ -]*", text):
        return text.split()
    words = re.findall(r"""(?:"[^"]*"|'[^']*'|\\.|\S)+""", text)
    return shlex.split(" ".join(takewhile(lambda word: not word.startswith("#"), words)))


def _included_files(pattern: str) -> list[Path]:
    absolute = Path.home() / ".ssh" / Path(pattern).expanduser()
    return [Path(name) for name in sorted(glob.glob(str(absolute))) if Path(name).is_file()]  # noqa: PTH207


def _apply(file: _File, settings: Settings) -> None:
    active = True
    for line in file.lines_for(settings.alias):
        if line.hosts:
            active = line.hosts.matches(settings.alias)
        elif line.keyword == "match":
            active = _matches(line.words, settings)
        elif not active:
            continue
        elif line.included:
            _apply(line.included, settings)
        elif line.keyword in _CUMULATIVE:
            settings.values.setdefault(line.keyword, []).extend(line.words)
        elif _RIVALS.get(line.keyword) not in settings.values:
            settings.values.setdefault(line.keyword, list(line.words))


def _matches(criteria: Sequence[str], settings: Settings) -> bool:
    words = iter(criteria)
    for word in words:
        name, _, argument = word.lstrip("!").partition("=")
        name = name.lower()
        if name not in ("all", "final", "canonical"):
            argument = argument or next(words, "")
        if _holds(name, argument, settings) == word.startswith("!"):
            return False
    return True


def _holds(criterion: str, argument: str, settings: Settings) -> bool:
    subjects = {
        "host": settings.hostname,
        "originalhost": settings.alias,
        "user": settings.user,
        "localuser": _local_user(),
    }
    if criterion in subjects:
        return WildcardPatternList(argument).matches(subjects[criterion])
    if criterion == "exec":
        return _succeeds(settings.command(argument))
    return criterion in ("all", "final")


def _succeeds(command: str) -> bool:
    quiet = subprocess.DEVNULL
    try:
        code = subprocess.call(
            command, shell=True, stdin=quiet, stdout=quiet, stderr=quiet, timeout=_MATCH_EXEC_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise HostError("login", f"`Match exec {command}` in the SSH config did not end.") from None
    return code == 0
