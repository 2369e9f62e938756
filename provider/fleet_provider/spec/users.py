"""The field `users`: a Unix account for each person."""

import hashlib
import re
from collections.abc import Collection, Mapping
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from .addresses import PublicKey
from .base import Model, refuse_all
from .scalars import Flag, SetOf, Whole, given_entries

_MOST_USERS = 500
_NAME = re.compile(r"[a-z][a-z0-9_.-]{0,31}")
# Accounts and groups that images have, or that a package may add later. Each user gets a group of their name.
_SYSTEM = re.compile(
    r"root|daemon|bin|sys|sync|games|man|lp|mail|news|uucp|proxy|www-data|backup|list|irc|nobody|nogroup|adm"
    r"|admin|sudo|wheel|users|staff|operator|disk|tty|kvm|shadow|audio|video|render|docker|lxd|sshd|syslog"
    r"|messagebus|chrony|polkitd|munge|slurm|ubuntu|ec2-user|ssm-user|(systemd|nvidia|google)-.*"
)
# Above the ids of local accounts, containers and SSSD's mapping, and below 2**31, which some tools mishandle.
_DERIVED_IDS = range(2_010_000_000, 2_140_000_000)


def _some_keys(keys: tuple[str, ...]) -> tuple[str, ...]:
    if not keys:
        raise ValueError("is empty; give a public key, or remove the user")
    return keys


def _uid(uid: int) -> int:
    if not 1000 <= uid < 2**31 or uid in (65534, 65535):
        raise ValueError("must be from 1000 to 2147483647, and not 65534 or 65535, which are the system's")
    return uid


class User(Model):
    shorthand_types = ("string", "array")

    keys: Annotated[SetOf[PublicKey], AfterValidator(_some_keys)] = Field(
        description="The public keys that may log in to the account."
    )
    sudo: Flag = Field(False, description="Let the user run anything as root, without a password.")
    uid: Annotated[Whole, AfterValidator(_uid)] | None = Field(
        None, description="The id of the user and of their group. By default, it is derived from the name."
    )

    @classmethod
    def from_shorthand(cls, value: object) -> Mapping[str, object]:
        return {"keys": value}


def user_id(name: str, user: User) -> int:
    """By default it depends on the name alone. Files keep it, so no release may change that."""
    number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
    return user.uid or _DERIVED_IDS[number % len(_DERIVED_IDS)]


def _name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError("must be up to 32 lower-case letters, digits, _, . and -, with a letter first")
    if _SYSTEM.fullmatch(name):
        raise ValueError("is the name of an account or group of the system; choose another")
    return name


def _entries(value: object) -> dict[str, object]:
    if len(entries := given_entries(value)) > _MOST_USERS:
        raise ValueError(f"has {len(entries):,} users; the limit is {_MOST_USERS}")
    return entries


def _distinct_ids(users: dict[str, User]) -> dict[str, User]:
    first: dict[int, str] = {}
    refuse_all(
        ((name,), f"has the same user id as {other}; give the newer of them another `uid`")
        for name, user in users.items()
        if (other := first.setdefault(user_id(name, user), name)) != name
    )
    return users


Users = Annotated[
    dict[Annotated[str, AfterValidator(_name)], User],
    BeforeValidator(_entries),
    AfterValidator(_distinct_ids),
]


def check_logins(logins: Collection[str | None], users: Mapping[str, User]) -> None:
    if both := [name for name in users if name in logins]:
        raise ValueError(f"logs in as {both[0]}, who is also in `users`; give that user another name")
