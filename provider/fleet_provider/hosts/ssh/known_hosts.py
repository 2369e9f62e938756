"""Reads known_hosts files. asyncssh's reader parses every key at once, and fails on one damaged line."""

import base64
import hmac
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from asyncssh import SSHKey
from asyncssh.pattern import WildcardPatternList

from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.hosts.ssh.keys import parse_public_key


@dataclass(frozen=True)
class Listing:
    keys: list[SSHKey] = field(default_factory=list)
    authorities: list[SSHKey] = field(default_factory=list)
    revoked: list[SSHKey] = field(default_factory=list)

    def __add__(self, other: "Listing") -> "Listing":
        return Listing(
            self.keys + other.keys, self.authorities + other.authorities, self.revoked + other.revoked
        )

    @property
    def knows_host(self) -> bool:
        return bool(self.keys or self.authorities)


class KnownHosts:
    def __init__(self, text: str) -> None:
        self._by_name: dict[str, list[tuple[str, str]]] = {}
        self._by_pattern: list[tuple[Callable[[str], bool], tuple[str, str]]] = []
        for line in text.splitlines():
            with suppress(ValueError):
                self._add(line.split())

    @classmethod
    def from_files(cls, paths: Sequence[str]) -> "KnownHosts":
        return cls("\n".join(map(_read, paths)))

    def listing(self, name: str) -> Listing:
        """Returns the entries for `name`, which is `host` or `[host]:port` in lower case."""
        entries = self._by_name.get(name, []) + [
            entry for matches, entry in self._by_pattern if matches(name)
        ]
        found = Listing()
        lists = {"": found.keys, "@cert-authority": found.authorities, "@revoked": found.revoked}
        for marker, text in entries:
            if marker in lists and (key := parse_public_key(text)):
                lists[marker].append(key)
        return found

    def _add(self, words: list[str]) -> None:
        if not words or words[0].startswith("#"):
            return
        marker = words.pop(0) if words[0].startswith("@") else ""
        names, kind, data = words[:3]
        entry = (marker, f"{kind} {data}")
        if names.startswith("|1|"):
            salt, digest = map(base64.b64decode, names.removeprefix("|1|").split("|"))
            self._by_pattern.append((lambda name: hmac.digest(salt, name.encode(), "sha1") == digest, entry))
        elif any(char in names for char in "*?!"):
            self._by_pattern.append((WildcardPatternList(names.lower()).matches, entry))
        else:
            for name in names.lower().split(","):
                self._by_name.setdefault(name, []).append(entry)


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise HostError("host-key", f"Cannot read {path} to check host keys: {error.strerror}.") from None
