"""Tells which hosts stay when a host list changes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from .ssh import SshHost


@dataclass(frozen=True)
class HostMatch:
    """`kept` holds (old, new) pairs. It and `added` are in the new order, `removed` in the old."""

    kept: tuple[tuple[SshHost, SshHost], ...]
    added: tuple[SshHost, ...]
    removed: tuple[SshHost, ...]


def match_hosts(old_hosts: Sequence[SshHost], new_hosts: Sequence[SshHost]) -> HostMatch:
    """Matches by hostname and port, then by hostname alone where exactly one is left on each side."""
    left = {host.key: host for host in old_hosts}
    exact = [(left.pop(host.key, None), host) for host in new_hosts]
    old_counts = Counter(name for name, _ in left)
    new_counts = Counter(new.key[0] for old, new in exact if old is None)
    lone = {key[0]: key for key in left if old_counts[key[0]] == 1 == new_counts[key[0]]}
    pairs = [
        (left.pop(lone[new.key[0]]) if old is None and new.key[0] in lone else old, new) for old, new in exact
    ]
    return HostMatch(
        kept=tuple((old, new) for old, new in pairs if old is not None),
        added=tuple(new for old, new in pairs if old is None),
        removed=tuple(left.values()),
    )
