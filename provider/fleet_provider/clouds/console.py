"""Parses what a machine prints on its serial console, on any cloud."""

import base64
import re
from datetime import UTC, datetime

_BEGIN, _END = "-----BEGIN SSH HOST KEY KEYS-----", "-----END SSH HOST KEY KEYS-----"
_KEY = re.compile(r"(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+) (AAAA[A-Za-z0-9+/]+={0,2})(?=\s)")
# The kernel and systemd write on the console at any moment, also within another's line. Their messages
# start with a time or a status. So may cloud-init's own lines, which must stay.
_STAMP = r"(?:\[ *\d+\.\d+\]|\[ *(?:OK|FAILED|DEPEND|TIME) *\]| {9}(?:Start|Stopp|Mount)ing) "
_MESSAGE = re.compile(rf"\r?{_STAMP}(?:(?!{_STAMP}|AAAA|HOST KEY KEYS)[^\n])*\n")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# How far a key may be from the one marker of its block that is left.
_LINES_OF_A_BLOCK = 8
_IDLE = re.compile(r"pulumi-fleet-idle: idle at ([0-9]{10})\b")


def idle_time_in(output: str) -> datetime | None:
    """Returns when the node's idle watcher last tried to stop it."""
    times = _IDLE.findall(output)
    return datetime.fromtimestamp(int(times[-1]), UTC) if times else None


def host_keys_in(output: str) -> tuple[str, ...]:
    """Returns the whole keys in the last block that cloud-init printed. Other output may be mixed in."""
    text = _MESSAGE.sub("", _COLOUR.sub("", output))
    _, begin, after = text.rpartition(_BEGIN)
    block, end, _ = after.partition(_END)
    if begin and end:
        return _roots_keys(block.split("\n")) or public_keys_in(block)
    if begin:
        return _roots_keys(block.split("\n")[: _LINES_OF_A_BLOCK + 1])
    return _roots_keys(block.split("\n")[-_LINES_OF_A_BLOCK - 1 :]) if end else ()


def public_keys_in(text: str) -> tuple[str, ...]:
    """Returns each key without its comment. A key that is cut or damaged is left out."""
    return tuple(dict.fromkeys(" ".join(key) for key in _KEY.findall(text) if _is_whole(*key)))


def _roots_keys(lines: list[str]) -> tuple[str, ...]:
    """A host key's comment shows that its line is whole, and that it is no person's key."""
    return public_keys_in("\n".join(line for line in lines if " root@" in line))


def _is_whole(kind: str, encoded: str) -> bool:
    """A key is a row of fields, each after its length: its kind, and then one number or two."""
    try:
        rest = base64.b64decode(encoded, validate=True)
    except ValueError:
        return False
    fields = []
    while rest:
        end = 4 + int.from_bytes(rest[:4])
        if end > len(rest):
            return False
        fields.append(rest[4:end])
        rest = rest[end:]
    return len(fields) == (2 if kind == "ssh-ed25519" else 3) and fields[0] == kind.encode()
