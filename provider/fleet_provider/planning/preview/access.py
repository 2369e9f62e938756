"""Finds who gains and who loses access, for the plan."""

import base64
import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter

from fleet_provider.model.wording import some
from fleet_provider.spec import FleetSpec, has_unknowns, user_id
from fleet_provider.spec.addresses import PublicKey
from fleet_provider.spec.scalars import SetOf
from fleet_provider.spec.users import User, Users

_Fields = tuple[dict[str, User], tuple[str, ...]]
_Right = tuple[Literal["access", "sudo", "key"], str | None, str]


@dataclass(frozen=True)
class AccessChange:
    action: Literal["gains", "loses"]
    kind: Literal["access", "sudo", "key"]
    user: str | None
    """None for a key of `authorized_keys`, which logs in as the fleet's own login."""
    key: str | None
    """The key's comment and fingerprint."""


def access_changes(
    old: Mapping[str, Any], new: Mapping[str, Any], secrets: Collection[str] = ()
) -> tuple[AccessChange, ...]:
    """Compares the fields of two specs. One that is not known yet counts as unchanged."""
    known = {**old, **{name: value for name, value in new.items() if not has_unknowns(value)}}
    before, after = _rights(old, secrets), _rights({name: known.get(name) for name in new}, secrets)
    return (*_lacking("loses", before, after), *_lacking("gains", after, before))


def _lacking(
    action: Literal["gains", "loses"], held: Mapping[_Right, str], others: Mapping[_Right, str]
) -> Iterator[AccessChange]:
    for (kind, user, fingerprint), label in held.items():
        # The keys of someone who joins or leaves need no line of their own.
        if (kind, user, fingerprint) not in others and (kind != "key" or ("access", user, "") in others):
            yield AccessChange(action, kind, user, label or None)


def _rights(fields: Mapping[str, Any], secrets: Collection[str]) -> dict[_Right, str]:
    users, keys = _parser().validate_python((fields.get("users") or {}, fields.get("authorized_keys")))
    rights: dict[_Right, str] = {}

    def add_key(kind: Literal["access", "key"], user: str | None, key: str) -> None:
        _, body, *comment = key.split()
        digest = base64.b64encode(hashlib.sha256(base64.b64decode(body)).digest()).decode()
        fingerprint = f"SHA256:{digest.rstrip('=')}"
        name = "".join(filter(str.isprintable, " ".join(comment)))[:60]
        is_shown = name and not any(body in secret for secret in secrets)
        rights[kind, user, fingerprint] = f"{name} ({fingerprint})" if is_shown else fingerprint

    for name, user in sorted(users.items()):
        rights["access", name, ""] = ""
        if user.sudo:
            rights["sudo", name, ""] = ""
        for key in user.keys:
            add_key("key", name, key)
    for key in keys:
        add_key("access", None, key)
    return rights


@cache
def _parser() -> TypeAdapter[_Fields]:
    return TypeAdapter(tuple[Users, SetOf[PublicKey]])


def access_facts(changes: Collection[AccessChange]) -> Iterator[tuple[str, str]]:
    """Yields (label, text) pairs that name everyone."""
    names: dict[str, list[str]] = {}
    for change in changes:
        if not change.key:
            names.setdefault(f"{change.action} {change.kind}", []).append(str(change.user))
    for label, users in names.items():
        ending = " (their sessions and jobs end; their files stay)" * (label == "loses access")
        yield label, ", ".join(users) + ending
    for change in changes:
        if change.key:
            holder = f"{change.user}," if change.user else "as the fleet's login, with sudo, the key"
            yield f"{change.action} {change.kind}", f"{holder} {change.key}"


def still_open(changes: Collection[AccessChange]) -> str | None:
    """Returns the warning for a change that is refused before it can take access away."""
    names = {change.user or f"the key {change.key}" for change in changes if change.action == "loses"}
    if not names:
        return None
    return (
        f"Until an `up` gets past this error, these keep their access: {some(sorted(names))}. "
        "To take it away now, run `pulumi up` with no other change to the fleet."
    )


def reused_ids(old: FleetSpec, new: FleetSpec) -> Iterator[str]:
    """Yields a problem for each user who would get the id, and so the files, of another."""
    owners = {user_id(name, user): name for name, user in old.users.items()}
    for name, user in new.users.items():
        if (owner := owners.get(user_id(name, user), name)) != name:
            yield f"{name} would get the user id of {owner}, and so their files. Give {name} another `uid`."
