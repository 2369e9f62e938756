"""Writes and reads a claim, which is one line of JSON. Any login can write it, so every value is checked."""

import json
import re
from typing import Any, TypeVar

from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.model.identity import MARK_FORMAT, Claim, Ownership, Progress

LARGEST_CLAIM = 16_384
_T = TypeVar("_T")


def checked_id(claim_id: str) -> str:
    """Returns the id if it is safe as the name of a folder on the host."""
    if not re.fullmatch(r"[0-9A-Za-z][0-9A-Za-z_-]{0,63}", claim_id):
        raise HostError("format", f"{printable(claim_id, 70)!r} is not the id of a fleet.")
    return claim_id


def opening(claim_id: str) -> str:
    """Returns the text that a claim with this id begins with. The shell compares this, and parses no JSON."""
    return f'{{"format":{MARK_FORMAT},"id":"{checked_id(claim_id)}",'


def encode_claim(claim: Claim) -> str:
    ownership, progress = claim.ownership, claim.progress
    fields = {
        "fleet": ownership.fleet,
        "owner_key": ownership.owner_key,
        "owner": ownership.owner,
        "finished": progress.finished,
        "beat": progress.beat,
        "applied": progress.applied,
        "login": progress.login,
        "num": claim.num,
        "host": claim.host,
        "peers": [],  # Version 0.1 cannot read a claim without this key.
    }
    if ownership.protected:
        fields["protected"] = True
    text = opening(ownership.id) + json.dumps(fields, separators=(",", ":")).removeprefix("{")
    if len(text) >= LARGEST_CLAIM:
        raise HostError(
            "format", f"The claim on {claim.host} would be over 16 KB. Shorten the stack's names."
        )
    return text


def decode_claim(text: str, folder: str, place: str) -> Claim:
    """Parses a claim. `folder` is the name of its folder, and `place` is its location for messages."""
    try:
        fields = json.loads(text)
        if (version := _typed(fields["format"], int)) > MARK_FORMAT:
            message = f"The claim in {place} has format {version}, newer than ours. Upgrade pulumi-fleet."
            raise HostError("format", message)
        claim = _claim(fields)
        if claim.ownership.id == folder and text.startswith(opening(folder)) and text.endswith("}"):
            return claim
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise unreadable(place)


def unreadable(place: str) -> HostError:
    return HostError("format", f"The claim in {place} cannot be read. If no fleet uses the host, remove it.")


def _claim(fields: dict[str, Any]) -> Claim:
    fleet, create_id, owner_key, owner = (
        _text(fields[name]) for name in ("fleet", "id", "owner_key", "owner")
    )
    return Claim(
        Ownership(fleet, create_id, owner_key, owner, _typed(fields.get("protected", False), bool)),
        Progress(
            _typed(fields["finished"], bool),
            _count(fields["beat"]),
            _text(fields["applied"]),
            _text(fields["login"]),
        ),
        _count(fields["num"]),
        _text(fields["host"]),
    )


def _typed(value: object, kind: type[_T]) -> _T:
    if type(value) is not kind:
        raise TypeError(kind)
    return value


def _text(value: object) -> str:
    return printable(_typed(value, str), LARGEST_CLAIM)


def _count(value: object) -> int:
    if not 0 <= (number := _typed(value, int)) < 2**37:
        raise ValueError(number)
    return number
