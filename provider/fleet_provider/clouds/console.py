"""Parses what a machine prints on its serial console, on any cloud."""

import re
from datetime import UTC, datetime

_KEY_BLOCK = re.compile(r"-----BEGIN SSH HOST KEY KEYS-----(.*?)-----END SSH HOST KEY KEYS-----", re.DOTALL)
_KEY = re.compile(r"\b(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+) (AAAA[A-Za-z0-9+/]+={0,2})(?=\s)")
_IDLE = re.compile(r"pulumi-fleet-idle: idle at ([0-9]{10})\b")


def idle_time_in(output: str) -> datetime | None:
    """Returns when the node's idle watcher last tried to stop it."""
    times = _IDLE.findall(output)
    return datetime.fromtimestamp(int(times[-1]), UTC) if times else None


def host_keys_in(output: str) -> tuple[str, ...]:
    """Returns the keys in the last whole block that cloud-init printed. Other lines may be mixed in."""
    blocks = _KEY_BLOCK.findall(output)
    return public_keys_in(blocks[-1]) if blocks else ()


def public_keys_in(text: str) -> tuple[str, ...]:
    """Returns each key without its comment. A key that ends the text may be cut short, and is left out."""
    return tuple(dict.fromkeys(" ".join(key) for key in _KEY.findall(text)))
